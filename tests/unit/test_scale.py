"""Properties that must hold at a thousand nodes, tested on synthetic ones."""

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


def test_only_a_failed_path_keeps_its_peers_out_of_band_addresses():
    records = large_cluster(3, 1)
    for after in (None, "listen"):
        _name, requests = next_round(records, after)
        records = answered(records, requests, {}, {}, {}, {})
    failure = {"peer": "gpu3", "rail": "rail0", "failures": {"verbs": {"step": "connect", "message": "timed out"}}}
    record = apply_response(
        records["gpu1"],
        next_round(records, "start_paths")[1]["gpu1"],
        {"reply": {"troubles": [failure], "lookups": {}}},
    )
    assert {path.peer: bool(path.out_of_band) for path in record.paths} == {"gpu2": False, "gpu3": True}


def test_no_result_exceeds_the_awx_limit_when_a_thousand_nodes_are_at_fault():
    run = synthetic.validate(1024, faulty=True)
    assert {node["status"] for node in run.report["nodes"]} == {"unfit"}
    assert {"port-down", "mtu-mismatch", "memlock-low"} <= {finding["code"] for finding in run.report["findings"]}
    assert largest_result(run.tasks) < synthetic.AWX_CHARACTERS
    assert len(run.output) < synthetic.AWX_CHARACTERS


def test_no_role_plan_exceeds_the_awx_limit():
    assert largest_result(synthetic.plan_roles(1024)) < synthetic.AWX_CHARACTERS


def idle_s(hosts, forks, task_s):
    """Simulate Ansible's workers on one task, and return how long the first node then waits for its next request."""
    free_at = [0] * forks
    for _host in range(hosts):
        free_at[free_at.index(min(free_at))] += task_s
    return max(free_at) - task_s


@pytest.mark.parametrize("task_s", [1, 30, 119])
@pytest.mark.parametrize(("hosts", "forks"), [(6, 5), (1024, 5), (1024, 50)])
def test_the_first_node_outlives_the_other_nodes_tasks_but_not_by_long(hosts, forks, task_s):
    timeouts, waited_s = Timeouts(lease_s=1), idle_s(hosts, forks, task_s)
    assert lease_s(timeouts, Request(OBSERVE), hosts, forks, None) > waited_s
    assert lease_s(timeouts, Request(LISTEN), hosts, forks, task_s) > waited_s
    assert lease_s(Timeouts(), Request(LISTEN), hosts, forks, task_s) <= waited_s + 40 * 60


def test_a_run_of_one_wave_expires_with_the_plain_lease():
    assert lease_s(Timeouts(lease_s=7), Request(OBSERVE), 5, 5, None) == 7
