"""What a run in pods may cordon and uncordon. The nodes and their pods are synthetic."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import DeviceNode
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.topology import build_topology
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.drift import facts_of

from tests.faults.pod_networks import on_host_network, on_pod_network
from tests.support.runs import blamed
from tests.support.scheduler import tell
from tests.support.synthetic import cluster, probed, report_of
from tests.unit.scheduler.test_gpu_faults import ECC, changed, drained_by, resolved_by, run
from tests.unit.scheduler.test_scheduler import Scheduler

NO_MANAGER = {"gpu2.snapshot.host.gpus.needs_fabric_manager": True}
PORT_DOWN = {"gpu2.snapshot.job.rdma.ports.1.state": "DOWN"}
NOT_GRANTED = {"gpu2.snapshot.job.rdma.device_nodes.uverbs1": DeviceNode("/dev/infiniband/uverbs1", None, "absent")}
ONE_GPU = {
    "*.pod.resources": {"nvidia.com/gpu": 1},
    "*.pod.neighbours": (),
    "*.snapshot.job.software.gpus_visible": 1,
    "*.snapshot.host.gpu_health.gpus": lambda gpus: gpus[:1],
}


def in_pods(changes=None, slow=None):
    return probed(changed(on_host_network(cluster(4)), changes or {}), slow=slow)


def test_a_pod_cannot_return_a_node_whose_fault_it_cannot_see():
    scheduler = drained_by(run(NO_MANAGER))
    assert "validate on the node itself" in tell(in_pods(NO_MANAGER), scheduler).text
    assert tell(run(), scheduler).hosts("resumed") == ["gpu2"]


def test_a_pod_does_not_resolve_that_fault_in_the_history():
    assert resolved_by(run(NO_MANAGER), in_pods(NO_MANAGER), run()) == [False, False, True]


def test_the_next_pods_address_and_name_are_no_drift():
    first = on_pod_network()
    second = changed(
        first, {"gpu2.snapshot.job.network.addresses.1.ip": "10.244.2.8", "gpu2.snapshot.job.names.hostname": "b"}
    )
    before, after = (facts_of(build_topology(Observations(item))[0].nodes["gpu2"]) for item in (first, second))
    assert before == after


def test_a_fault_that_a_pod_finds_later_does_not_hide_the_earlier_one():
    scheduler = drained_by(run(NO_MANAGER))
    assert tell(in_pods(NO_MANAGER | NOT_GRANTED), scheduler).hosts("updated") == ["gpu2"]
    assert tell(in_pods(NO_MANAGER), scheduler).made == ()
    assert tell(run(), scheduler).hosts("updated") == ["gpu2"]
    assert tell(in_pods(), scheduler).hosts("resumed") == ["gpu2"]


def test_only_a_pod_shows_that_the_device_plugin_is_repaired():
    scheduler = drained_by(in_pods(NOT_GRANTED))
    assert "validate in pods" in tell(run(), scheduler).text
    assert tell(in_pods(), scheduler).hosts("resumed") == ["gpu2"]


@pytest.mark.parametrize(("finds", "clears"), [(run, in_pods), (in_pods, run)])
def test_either_kind_of_run_sees_a_port(finds, clears):
    assert tell(clears(), drained_by(finds(PORT_DOWN))).hosts("resumed") == ["gpu2"]


def test_a_pod_with_some_of_the_gpus_does_not_clear_the_others():
    scheduler = drained_by(run(ECC))
    # The all-reduce is left out, so that nothing else keeps the node untested.
    some = in_pods(ONE_GPU | {"*.settings.skip_checks": frozenset({"allreduce"})})
    assert report_of(some)["verdict"] == "pass"
    assert "it must first pass gpu" in tell(some, scheduler).text
    assert tell(in_pods(), scheduler).hosts("resumed") == ["gpu2"]


@pytest.mark.parametrize(("changes", "cordoned"), [({}, ["gpu2"]), (ONE_GPU, [])])
def test_a_slow_pod_cordons_only_a_node_that_it_has_to_itself(changes, cordoned):
    records = in_pods(changes | {"*.snapshot.job.environment": {"NCCL_NET_GDR_LEVEL": "LOC"}}, slow={"gpu2": [90]})
    assert blamed(report_of(records)) == {"bandwidth-low": "gpu2"}
    assert tell(records, Scheduler(records), max_out=1).hosts("taken_out") == cordoned


def test_a_fault_of_the_image_cordons_no_node():
    records = in_pods({"gpu2.snapshot.job.rdma.missing_libraries": ("libibverbs.so.1",)})
    assert blamed(report_of(records)) == {"verbs-library-missing": "gpu2"}
    assert tell(records, Scheduler(records), max_out=1).made == ()
