"""The role's test pods, on real kubelets with the stand-in plugin. The nodes' own facts are synthetic."""

import pytest

from tests.pods.test_probe_pods import occupy
from tests.support.kubernetes import facts_of, run_role
from tests.support.synthetic import NETWORKS, node

pytestmark = pytest.mark.long


@pytest.fixture
def apply(cluster, monkeypatch, request):
    request.addfinalizer(lambda: cluster.offer_rdma(False))
    cluster.offer_rdma()
    for name, value in cluster.environment().items():
        monkeypatch.setenv(name, value)
    records = {f"gpu{number}": node(number, fabric_networks=NETWORKS) for number in (1, 2)}
    hosts = {
        name: {"node_name": f"node{name[-1]}", "facts": facts_of(record, other_plugins=("rdma", "gpu"))}
        for name, record in records.items()
    }

    def run(**variables):
        plan = run_role(records, hosts=hosts, **{"mode": "apply", "test_image": cluster.IMAGE, **variables})
        assert not cluster.get("pods,jobs,services", "--namespace=kube-system")
        return plan

    return run


def test_a_pod_opens_each_device_and_busy_gpus_are_left_alone(apply, namespace):
    occupy(namespace, "node2")

    plan = apply()

    assert not plan.problems
    assert {"A pod has opened rdma/fabric on gpu1 and gpu2.", "A pod has opened nvidia.com/gpu on gpu1."} <= {
        *plan.notes
    }
    assert plan.warnings == ["nvidia.com/gpu is in use on gpu2, so no pod has tried it."]


def test_a_device_that_only_root_may_open_fails_its_node(apply, cluster):
    cluster.sh("node2", "chmod 600 /dev/infiniband/uverbs0")

    (problem,) = apply().problems

    assert (problem.host, problem.cause) == ("gpu2", "A pod that requests rdma/fabric cannot open the device.")
    assert "/dev/infiniband/uverbs0: Permission denied" in problem.evidence


def test_an_image_that_cannot_be_pulled_is_no_pass_and_check_mode_makes_no_pod(apply):
    assert not apply(test_image="localhost/none:1", check_mode=True).problems
    assert {item.host for item in apply(test_image="localhost/none:1").problems} == {"gpu1", "gpu2"}
