"""Cordoning on a real API server. There is no kubelet, so the Nodes' status is synthetic."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.scheduler.kubernetes import ANNOTATION
from ansible_collections.railyard.fabric.plugins.module_utils._delegate.scheduler.serve import serve

from lab.kubernetes import CONTEXT, ControlPlane
from lab.namespaces import NamespaceCluster
from lab.network import MANAGEMENT
from tests.support import synthetic
from tests.support.kubernetes import create, node_object, set_status
from tests.support.runs import play
from tests.support.scheduler import tell, with_small_shm


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECACHEDIR", str(plane.directory))
        yield plane


@pytest.fixture
def access(plane):
    yield {"bin": str(plane.programs), "kubeconfig": str(plane.kubeconfig), "context": CONTEXT}
    plane.kubectl("delete", "nodes", "--all", "--wait=false")


def cordoned(plane):
    nodes = (item["metadata"] for item in plane.get("nodes") if item["spec"].get("unschedulable"))
    return {node["name"]: node.get("annotations", {}).get(ANNOTATION) for node in nodes}


def test_only_railyards_own_cordon_is_lifted(plane, access):
    def run(*broken, **variables):
        records = synthetic.probed(with_small_shm(synthetic.cluster(4), *broken))
        return tell(records, serve, scheduler="kubernetes", **access | {"max_out": "50%"} | variables)

    create(plane, *map(node_object, ("gpu1", "gpu2", "gpu3", "gpu4")))
    set_status(plane, "node", "gpu4", {"conditions": [{"type": "Ready", "status": "Unknown"}]})
    assert run("gpu1", "gpu2").left_in == ("gpu2",)
    assert list(cordoned(plane)) == ["gpu1"]
    assert run("gpu2").hosts("resumed") == ["gpu1"]
    assert list(cordoned(plane)) == ["gpu2"]
    assert "annotations" not in plane.get("nodes")[0]["metadata"]

    # Railyard's annotation stays through this.
    plane.kubectl("uncordon", "gpu2")
    plane.kubectl("cordon", "gpu2")
    assert cordoned(plane)["gpu2"]
    assert run().made == ()

    assert run("gpu3", max_out=3).hosts("taken_out") == ["gpu3"]
    plane.kubectl("annotate", "node", "gpu3", f"{ANNOTATION}-")
    assert run().made == ()
    assert list(cordoned(plane)) == ["gpu2", "gpu3"]
    assert "The nodes of Kubernetes cannot be listed on the controller: " in run(context="other").error


def test_a_validation_cordons_from_the_controller(plane, access):
    create(plane, node_object("node1"), node_object("worker-b", MANAGEMENT.address(2)), node_object("outsider"))
    variables = {f"fabric_scheduler_{name}": value for name, value in access.items()}
    variables |= {"fabric_scheduler": "Kubernetes", "fabric_scheduler_max_out": "50%"}
    with NamespaceCluster(2) as nodes:
        nodes.write_inventory(fabric_load="none", fabric_skip_checks=["names", "environment", "tcp"], **variables)
        nodes.sh("node2", "ip link set eth2 down")
        run = play(nodes, "playbooks/validate.yml")
    assert run.recap("failed") == {"node2"}
    assert "Cordoned worker-b (node2): port-down: " in run.output
    (reason,) = cordoned(plane).values()
    assert run.report["findings"][0]["summary"] in reason
