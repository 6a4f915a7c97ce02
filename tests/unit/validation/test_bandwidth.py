"""Noise and gaps in the pair tests, on synthetic clusters."""

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import FlowResult
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.plan.bandwidth import first_round_pairs

from tests.support.runs import blamed, statuses
from tests.support.synthetic import change, cluster, probed, report_of


def over_tcp(size):
    return cluster(size, "tcp", gpus=0, fabric_skip_checks=["environment", "allreduce"])


@pytest.mark.parametrize(
    ("slow", "found"),
    [
        ({"gpu1 gpu3": [20, 20, 20, 370]}, {}),
        ({"gpu1 gpu3": [20]}, {"bandwidth-low?": "gpu1 gpu3"}),
        ({"gpu3": [20]}, {"bandwidth-low": "gpu3"}),
    ],
)
def test_tcp_is_tested_four_times_and_only_a_slow_node_fails(slow, found):
    assert blamed(report_of(probed(over_tcp(4), slow=slow))) == found


def test_a_pair_below_the_floor_fails_over_tcp_too():
    records = change(over_tcp(4), "*.settings.rails.1.min_gbps", 100)
    assert blamed(report_of(probed(records, slow={"gpu1 gpu3": [20]}))) == {"bandwidth-low": "gpu1 gpu3"}


def test_fast_retests_do_not_fail_a_pair_that_passed():
    retest = FlowResult("gpu3", "rail1", 2000, 2000, retest=1)
    records = change(probed(over_tcp(4)), "gpu1.flow_results", lambda results: (*results, retest))
    assert report_of(records)["verdict"] == "pass"


@pytest.mark.parametrize(("limit", "status"), [(None, "passed"), (5, "not_run")])
def test_a_stated_latency_is_not_met_by_measuring_nothing(limit, status):
    records = change(cluster(4), "*.settings.rails.1.max_latency_us", limit)
    assert statuses(report_of(probed(records, late={"gpu3": [None]})))["bandwidth"] == status


def crowded(size):
    """The first round's distant pairs are slow while all of them send."""
    return {" ".join(pair): [180, 370] for pair in first_round_pairs(list(cluster(size)))[: (size + 1) // 2]}


def spine(size, gbps):
    half = size // 2
    return {f"gpu{one} gpu{other}": [gbps] for one in range(1, half + 1) for other in range(half + 1, size + 1)}


@pytest.mark.parametrize("size", [5, 8, 9])
def test_a_spine_that_is_fast_for_one_pair_is_only_noted(size):
    report = report_of(probed(cluster(size), slow=crowded(size)))
    assert (report["verdict"], report["findings"]) == ("pass", [])
    assert "only 180 Gb/s between distant nodes" in report["checks"][-2]["reason"]


@pytest.mark.parametrize("gbps", [0, 2])
def test_a_spine_that_is_slow_for_one_pair_is_one_fault(gbps):
    (finding,) = report_of(probed(cluster(8), slow=spine(8, gbps)))["findings"]
    assert (finding["code"], finding["severity"], finding["scope"]) == ("bandwidth-low", "error", "fabric")
    assert "links between the switches" in finding["fix"][0]["text"]


@pytest.mark.parametrize(
    ("size", "crowding", "bad"),
    [(8, crowded(8), ["gpu3"]), (4, {}, ["gpu1", "gpu4"]), (4, {}, ["gpu2", "gpu3"])],
)
def test_a_slow_nodes_neighbour_is_cleared(size, crowding, bad):
    report = report_of(probed(cluster(size), slow=crowding | {name: [50] for name in bad}))
    assert [node["name"] for node in report["nodes"] if node["status"] != "fit"] == bad
