"""Validation in pods that have real RDMA devices."""

import pytest

from lab.kubelet_vms import KubeletVmCluster
from lab.pods.cluster import RDMA
from lab.pods.node import RDMA_SHARES
from tests.faults.pods import run_in_pods
from tests.faults.rdma_pods import RDMA_POD_CASES, rdma_job
from tests.support.command import railyard
from tests.support.pods import new_namespace, write_manifest
from tests.support.runs import apply_fixes, blamed, provision, statuses, validate

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def kubelets():
    """Two guests with soft-RoCE devices. Nothing else is provisioned, so containerd has its default limits."""
    with KubeletVmCluster(2) as cluster:
        with cluster.over_ssh():
            provision(cluster, "--tags", "drivers")
        cluster.wait_for_resource(RDMA, RDMA_SHARES)
        yield cluster


@pytest.fixture
def namespace(kubelets):
    with new_namespace(kubelets) as namespace:
        yield namespace


def test_pods_on_the_hosts_network_pass_over_rdma(kubelets, namespace):
    manifest = write_manifest(kubelets.directory / "job.yaml", rdma_job())
    kubelets.write_inventory(fabric_job_context="pod", fabric_job_pod=str(manifest))

    run = validate(kubelets, fabric_skip_checks=["bandwidth", "loss"])

    assert run.ok
    assert not blamed(run.report)
    assert statuses(run.report).items() >= dict.fromkeys(("rdma_cm", "verbs", "allreduce"), "passed").items()
    (reason,) = (check["reason"] for check in run.report["checks"] if check["name"] == "allreduce")
    assert "nccl: correct values on 2 ranks" in reason
    assert "NET/IB" in reason
    assert not namespace.get("pods,jobs")


@pytest.mark.parametrize("case", RDMA_POD_CASES, ids=lambda case: case.name)
def test_a_pods_fault_is_named_and_its_patch_works(namespace, case, request):
    cured = run_in_pods(namespace, case, record=request.config.getoption("--all-faults"))

    assert statuses(cured.report).items() >= {"rdma_cm": "passed", "verbs": "passed"}.items()


def test_a_user_other_than_root_gets_its_memlock_from_the_nodes(kubelets, namespace):
    """This comes last, since containerd keeps the raised limit."""
    manifest = write_manifest(kubelets.directory / "job.yaml", rdma_job(securityContext={"runAsUser": 1000}))
    skipped = ["allreduce", "bandwidth", "loss"]
    kubelets.write_inventory(fabric_job_context="pod", fabric_job_pod=str(manifest), fabric_skip_checks=skipped)
    run = railyard(kubelets, "validate")
    assert blamed(run.report) == {"memlock-low": "node1 node2"}

    with kubelets.over_ssh():
        assert apply_fixes(kubelets, run.report)

    assert railyard(kubelets, "validate").ok
