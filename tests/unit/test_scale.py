"""What must hold at a thousand nodes. They are synthetic."""

import math

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.operation import OBSERVE
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import LISTEN
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import Timeouts
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.lease import lease_s
from ansible_collections.railyard.fabric.plugins.plugin_utils._rounds import Request, apply_response

from bench import synthetic
from bench.task_log import largest_result
from tests.support.synthetic import FULL_BUSBW, answered, large_cluster, next_round


@pytest.mark.parametrize(
    ("size", "rails", "depth"), [(2, 1, "quick"), (3, 8, "full"), (33, 2, "full"), (64, 8, "quick")]
)
def test_a_healthy_run_has_the_same_rounds_whatever_its_size(size, rails, depth):
    records, rounds, started = large_cluster(size, rails, fabric_depth=depth), [None], {}
    while planned := next_round(records, rounds[-1]):
        rounds.append(planned[0])
        records = answered(records, planned[1], started, {}, {}, {"": [FULL_BUSBW]})
    stages = ("paths", "bandwidth", "allreduce")
    assert rounds[1:] == ["listen", *(f"{step}_{stage}" for stage in stages for step in ("start", "collect"))]


def test_only_a_path_that_failed_keeps_the_ways_to_its_peer():
    records = large_cluster(3, 1)
    for after in (None, "listen"):
        _name, orders = next_round(records, after)
        records = answered(records, orders, {}, {}, {}, {})
    trouble = {"peer": "gpu3", "rail": "rail0", "failures": {"verbs": {"step": "connect", "message": "timed out"}}}
    record = apply_response(
        records["gpu1"],
        next_round(records, "start_paths")[1]["gpu1"],
        {"reply": {"troubles": [trouble], "lookups": {}}},
    )
    assert {path.peer: bool(path.out_of_band) for path in record.paths} == {"gpu2": False, "gpu3": True}


def test_no_result_is_more_than_awx_keeps_when_a_thousand_nodes_are_at_fault():
    run = synthetic.validate(1024, faulty=True)
    assert {node["status"] for node in run.report["nodes"]} == {"unfit"}
    assert {"port-down", "mtu-mismatch", "memlock-low"} <= {finding["code"] for finding in run.report["findings"]}
    assert largest_result(run.tasks) < synthetic.AWX_CHARACTERS
    assert len(run.output) < synthetic.AWX_CHARACTERS


def test_nor_is_a_role_s_plan():
    assert largest_result(synthetic.plan_roles(1024)) < synthetic.AWX_CHARACTERS


@pytest.mark.parametrize("start_s", [1, 30, 119])
def test_the_first_node_outlives_the_start_of_the_others_at_five_forks(start_s):
    others_s = (math.ceil(1024 / 5) - 1) * start_s
    assert lease_s(Timeouts(), Request(OBSERVE), 1024, 5, None) > others_s
    assert others_s < lease_s(Timeouts(), Request(LISTEN), 1024, 5, start_s) <= others_s + 40 * 60


def test_a_run_of_one_wave_expires_with_the_plain_lease():
    assert lease_s(Timeouts(lease_s=7), Request(OBSERVE), 5, 5, None) == 7
