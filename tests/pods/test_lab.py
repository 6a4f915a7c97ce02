"""The lab with kubelets is what the other tests take it for."""

import os
import subprocess
from pathlib import Path

import pytest

from lab.host import wait_until
from lab.kubelets import KubeletCluster
from lab.pods.cluster import RDMA
from tests.support.pods import NCCL_RANK, job_manifest, on_secondary_networks, pod_template, rail_attachments

AWAIT_MASTER = "timeout 60 sh -c 'until getent hosts train-0.train; do sleep 0.2; done'"


def all_reduce(namespace, pods):
    """What each rank of a plain NCCL job says at its end."""

    def start(rank):
        argv = ["kubectl", "exec", "-i", pods[rank], "--", "python3", "-c", NCCL_RANK, str(rank), "2", "60", "0"]
        environment, pipe = os.environ | namespace.cluster.environment(), subprocess.PIPE
        return subprocess.Popen(argv, env=environment, stdin=pipe, stdout=pipe, text=True)

    def read(process, label):
        return next(line for line in process.stdout if line.startswith(label)).removeprefix(label)

    with start(0) as first, start(1) as second:
        print(read(first, "unique id ").strip(), file=second.stdin, flush=True)
        said = [read(rank, "job: ").partition(" in ")[0] for rank in (first, second)]
        for rank in (first, second):
            rank.communicate(timeout=60)
    return said


def test_baseline_pods_find_each_other_by_name_and_reduce_with_nccl(namespace):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    namespace.create(*job_manifest(pod_template(host_network=False)))
    pods = namespace.wait_for_pods(2)

    assert namespace.sh(pods[1], AWAIT_MASTER).startswith("10.244.")
    assert all_reduce(namespace, pods) == ["right sums"] * 2


@pytest.mark.long
def test_pods_on_the_hosts_network_have_rails_and_the_clusters_dns_which_nodes_lack(cluster, namespace):
    namespace.create(*job_manifest())
    pods = namespace.wait_for_pods(2)

    assert {"eth1", "eth2"} <= set(namespace.sh(pods[0], "ls /sys/class/net").split())
    assert namespace.sh(pods[1], AWAIT_MASTER).startswith("198.51.100.")
    assert cluster.ssh("node1", f"getent hosts train-0.train.{namespace.name}.svc.cluster.local").returncode == 2
    assert cluster.sh("node1", "getent hosts node1").split()[0] == "198.51.100.1"
    assert cluster.sh("node1", "ss --no-header --listening --tcp sport 22") == ""


@pytest.mark.long
def test_pods_reduce_over_their_secondary_networks(namespace):
    namespace.create(*rail_attachments(), *job_manifest(on_secondary_networks()))
    pods = namespace.wait_for_pods(2)

    assert "inet 203.0.113." in namespace.sh(pods[0], "busybox ip address show net2")
    assert all_reduce(namespace, pods) == ["right sums"] * 2


@pytest.mark.long
def test_a_pod_does_not_start_without_its_secondary_network(namespace):
    namespace.create(*job_manifest(on_secondary_networks("absent"), replicas=1))

    def events():
        return namespace.kubectl("events")

    wait_until(lambda: "cannot find a network-attachment-definition (absent)" in events(), 60, events)


@pytest.mark.long
@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_pod_has_only_the_devices_that_it_requests(cluster, namespace, request, count):
    request.addfinalizer(lambda: cluster.offer_rdma(False))
    cluster.offer_rdma()
    namespace.create(*job_manifest(pod_template(gpus=count, resources={RDMA: 1} if count else {}), replicas=1))
    script = "nvidia-smi --query-gpu=uuid --format=csv,noheader | wc -l; ls /dev/infiniband || true"

    seen = namespace.sh(*namespace.wait_for_pods(1), script)

    assert seen.split() == ([str(count), "rdma_cm", "uverbs0"] if count else ["0"])


@pytest.mark.long
def test_a_service_account_has_only_its_own_rights(cluster, namespace):
    environment = {"KUBECONFIG": str(cluster.kubeconfig_for("default", namespace.name))}

    refusal = cluster.run_ansible(["kubectl", "get", "pods"], environment=environment).stdout

    assert f'"system:serviceaccount:{namespace.name}:default" cannot list' in refusal


@pytest.mark.long
def test_the_machines_sysctls_and_cgroups_stay_as_they_were():
    def machine():
        sysctls = [Path("/proc/sys", name).read_text() for name in ("vm/overcommit_memory", "kernel/panic")]
        cgroups = [path for name in ("kube*", "k8s*") for path in Path("/sys/fs/cgroup").rglob(name) if path.is_dir()]
        return sysctls, cgroups, Path("/var/lib/kubelet").exists()

    before = machine()
    with KubeletCluster(1, name="kubelets-isolation") as cluster:
        cluster.kubectl("run", "sleeper", f"--image={cluster.IMAGE_WITHOUT_PYTHON}")
        cluster.kubectl("wait", "--for=condition=Ready", "pod/sleeper", "--timeout=120s")

        assert machine() == before
