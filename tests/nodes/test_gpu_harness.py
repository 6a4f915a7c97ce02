"""The harness of `make test-gpu`, on a lab node with an emulated GPU."""

import json

import pytest

from lab import gpus, packages
from lab.host import PROJECT
from lab.namespaces import NamespaceCluster
from lab.software import cuda_torch


@pytest.fixture
def node():
    with NamespaceCluster(1) as cluster:
        gpus.install(cluster)
        # A node has its own /tmp and /root, where the clone may be.
        for part in ("plugins", "tests/gpu"):
            packages.send(cluster, "node1", PROJECT / part, f"/srv/clone/{part}")
        cluster.sh("node1", "cat > /srv/clone/Makefile", stdin=(PROJECT / "Makefile").read_text())
        yield cluster


def make_test_gpu(node, python, options="", variables=""):
    command = f"{variables} make -C /srv/clone test-gpu PYTHON={python} GPU_OPTIONS='--logs /srv/logs {options}'"
    done = node.ssh("node1", command)
    return done.returncode, done.stdout + done.stderr


def test_two_pretend_nodes_reduce_and_keep_their_logs(node):
    status, output = make_test_gpu(node, "/usr/bin/python3", "--only libnccl")
    assert (status, "PASS with libnccl" in output) == (0, True), output
    result = json.loads(node.sh("node1", "cat /srv/logs/libnccl/result.json"))
    assert (result["nodes"], result["ranks"]) == (["node1", "node2"], 2)
    assert len(node.sh("node1", "grep -l 'via NET/Socket' /srv/logs/libnccl/*.log").split()) == 2

    for variables, refusal in (("CUDA_VISIBLE_DEVICES=", "needs an NVIDIA GPU"), ("", "has no torch with CUDA")):
        status, output = make_test_gpu(node, "/usr/bin/python3", variables=variables)
        assert status
        assert refusal in output


@pytest.mark.long
def test_both_ranks_run_in_a_python_with_cuda_torch(node):
    status, output = make_test_gpu(node, cuda_torch(), variables="LD_PRELOAD=libcuda.so.1")
    assert (status, "PASS with libnccl" in output, "PASS with torch" in output) == (0, True, True), output
