"""Nodes with synthetic AMD GPUs in sysfs. The long tests run Debian's real RCCL on them, over an emulated HIP."""

import re
import subprocess

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._probe.gpu_runtime import _HipGpu

from lab import gpus, rocm
from lab.namespaces import NamespaceCluster
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import apply_fixes, blamed, play, provision, statuses, validate
from tests.support.synthetic_amd import mount_mi300x

WORK = "mkdir -p /sys/class/kfd/kfd/proc/4242/queues/0"


def allreduce_line(run):
    return next(check["reason"] for check in run.report["checks"] if check["name"] == "allreduce")


@pytest.fixture
def amd():
    with provisioned_namespaces(3) as cluster:
        mount_mi300x(cluster, rocm.addresses(2))
        rocm.install(cluster, 2)
        cluster.write_inventory(fabric_job_python=rocm.PYTHON, fabric_gpus=2, fabric_skip_checks=["bandwidth"])
        assert provision(cluster, "--tags", "env").ok
        yield cluster


@pytest.mark.long
def test_the_roles_do_nothing_of_nvidias_on_amd_nodes():
    with NamespaceCluster(2) as cluster:
        mount_mi300x(cluster, rocm.addresses(2))
        wheel = {"allreduce_runtime_install": True, "allreduce_runtime_requirements": ["nvidia-nccl-cu12"]}
        cluster.write_inventory(gpudirect_enabled=True, **wheel)
        run = provision(cluster, "--tags", "env,gpu,runtime")
        assert run.ok
        assert "NVIDIA" not in run.output
        assert "cannot use AMD" in " ".join(run.output.split())
        assert "NCCL_SOCKET_IFNAME==eth1" in cluster.sh("node1", "cat /etc/rccl.conf")
        assert 'HSA_NO_SCRATCH_RECLAIM="1"' in cluster.sh("node1", "cat /etc/environment")
        cluster.sh("node1", "test ! -e /etc/nccl.conf -a ! -e /opt/railyard/venv")

        assert play(cluster, "playbooks/remove.yml", "--tags", "env").ok
        cluster.sh("node1", "test ! -e /etc/rccl.conf")


@pytest.mark.long
def test_the_real_hip_has_the_functions_that_the_rank_calls():
    exported = subprocess.check_output(["nm", "--dynamic", rocm.libraries() / "libamdhip64.so.5"], text=True)
    assert {*_HipGpu._functions, "hipSetDevice", "hipGetErrorString", "hipInit"} <= set(
        re.findall(r"T (\w+)", exported)
    )


@pytest.mark.long
def test_real_rccl_passes_and_names_a_gpu_that_gives_wrong_sums(amd):
    run = validate(amd)
    assert run.ok, run.output
    assert not blamed(run.report)
    pattern = rf"nccl: correct values on 6 ranks, .* by NET/Socket, with the system's RCCL {rocm.RCCL} "
    assert re.search(pattern, allreduce_line(run))
    assert amd.each(lambda node: amd.sh(node, "ls /dev/shm")) == ["", "", ""]

    amd.sh("node2", gpus.break_gpus("wrong-sums"))
    assert blamed(validate(amd).report) == {"allreduce-wrong-result": "node2"}


@pytest.mark.long
def test_real_rccl_reads_rccl_conf_and_not_nccl_conf(amd):
    amd.sh("node1", "echo NCCL_SOCKET_IFNAME=absent > /etc/nccl.conf")
    amd.sh("node2", "sed -i '1i NCCL_SOCKET_IFNAME=absent' /etc/rccl.conf")
    run = validate(amd)
    assert blamed(run.report) == {"ifname-invalid": "node2"}
    assert "/etc/rccl.conf:1" in run.output
    apply_fixes(amd, run.report)
    assert validate(amd).ok


@pytest.mark.long
def test_a_closed_kfd_is_not_a_pass_and_a_busy_gpu_gets_no_load(amd):
    amd.sh("node2", WORK)
    amd.sh("node3", "chgrp video /dev/kfd; chmod 660 /dev/kfd")
    run = validate(amd)
    assert (run.report["verdict"], statuses(run.report)["allreduce"]) == ("incomplete", "not_run")
    assert "must be in the group video to open /dev/kfd" in allreduce_line(run)
    assert "busy with GPU process 4242" in allreduce_line(run)
