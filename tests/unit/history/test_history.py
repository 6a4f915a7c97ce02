"""What a run says beside its history. The nodes are synthetic."""

import json
from datetime import datetime, timedelta

import jsonschema
import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Counters
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations, Problem
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.comparison import HistoryComparison
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.model import EMPTY, dumps, loads
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.summary import summarise
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support.runs import SCHEMA, blamed
from tests.support.synthetic import NETWORKS, change, cluster, probed
from tests.support.synthetic_counters import reading

FORMAT_1 = b"""{"railyard_history": 1, "history": {"last_run": "2031-01-01T02:00:00+00:00", "nodes": {"gpu2": {
"seen_at": "2031-01-01T02:00:00+00:00", "fabric": "fabric", "proved_at": "",
"findings": {"memlock-low": {"since": "2030-12-30T02:00:00+00:00", "seen_at": "2031-01-01T02:00:00+00:00",
"summary": "Low.", "is_error": true, "checks": ["node"], "rails": [], "partners": [], "needs_full_depth": false}},
"facts": {"the firmware on rail0": "28.39.1002"},
"counters": {"of": {"mlx5_0:1": {"symbol_error": 5}}, "boot_id": "", "uptime_s": 0},
"baselines": {"rail0 roce gpu": {"gbps": 740, "saved_at": "2030-12-01T02:00:00+00:00"}}}}}}"""


def night(number):
    return (datetime.fromisoformat("2031-01-01T02:00:00+00:00") + timedelta(days=number - 1)).isoformat()


class Nights:
    """One run a night, each through the file's format."""

    def __init__(self):
        self.history, self.number = EMPTY, 0

    def run(self, records, only=None, new_baseline=False, **results):
        self.number += 1
        seen = {name: record for name, record in records.items() if only is None or name in only}
        left_out = tuple(records.keys() - seen.keys())
        observations = Observations(probed(seen, **results), left_out, finished_at=night(self.number))
        review = HistoryComparison(diagnose(observations), self.history, new_baseline)
        self.history, report = loads(dumps(review.history)), review.report()
        jsonschema.Draft202012Validator(SCHEMA).validate(report)
        return report


@pytest.fixture
def nights():
    return Nights()


def small_mtu(*hosts, size=6):
    records = cluster(size)
    for host in hosts:
        records = change(records, f"{host}.snapshot.job.network.interfaces.ens1.mtu", 1500)
    return records


def listed(report, kind):
    return {item["code"]: " ".join(item["hosts"]) for item in report["changes"][kind]}


def test_a_finding_is_new_then_open_then_spreads_and_is_resolved_host_by_host(nights):
    assert "The history starts with this run." in report_text(nights.run(small_mtu()))
    assert "Nothing has changed since the run of 2031-01-01 02:00 UTC." in report_text(nights.run(small_mtu()))
    steps = [nights.run(small_mtu(*hosts)) for hosts in (["gpu2"], ["gpu2"], ["gpu2", "gpu5"], ["gpu5"], [])]
    assert [step["findings"][0]["history"] for step in steps[:4]] == [
        {"state": "new", "since": night(3), "new_on": ["gpu2"]},
        {"state": "open", "since": night(3), "new_on": []},
        {"state": "new", "since": night(3), "new_on": ["gpu5"]},
        {"state": "open", "since": night(5), "new_on": []},
    ]
    assert [listed(step, "resolved").get("mtu-mismatch") for step in steps] == [None, None, None, "gpu2", "gpu5"]
    assert "Open since 2031-01-03 02:00 UTC, and new on gpu5." in report_text(steps[2])
    assert listed(nights.run(small_mtu()), "resolved") == {}


def lost(records, host):
    return change(records, f"{host}.problem", Problem("connection", "down"))


def without_address(records):
    path = "gpu2.snapshot.job.network.addresses"
    return change(records, path, lambda own: tuple(item for item in own if item.interface != "ens1"))


@pytest.mark.parametrize(
    ("records", "only"),
    [
        pytest.param(small_mtu(), ["gpu1", "gpu4"], id="left out"),
        pytest.param(small_mtu("gpu2", "gpu3"), ["gpu2", "gpu3"], id="only the odd ones, which agree"),
        pytest.param(small_mtu("gpu2", "gpu3"), ["gpu1", "gpu2", "gpu3"], id="the healthy one outvoted"),
        pytest.param(cluster(6, fabric_networks=NETWORKS[:1]), None, id="rail left out"),
        pytest.param(lost(small_mtu(), "gpu2"), None, id="unreachable"),
        pytest.param(change(small_mtu(), "*.settings.skip_checks", ("node",)), None, id="check skipped"),
        pytest.param(without_address(small_mtu()), None, id="hidden by a worse fault"),
    ],
)
def test_a_run_that_could_not_have_found_it_does_not_resolve_it(nights, records, only):
    nights.run(small_mtu("gpu2", "gpu3"))
    report = nights.run(records, only)
    assert "gpu2" in listed(report, "not_retested")["mtu-mismatch"]
    assert "gpu2" not in listed(report, "resolved").get("mtu-mismatch", "")
    assert nights.run(small_mtu("gpu2"))["findings"][0]["history"] == {"state": "open", "since": night(1), "new_on": []}


def test_a_partial_run_with_a_healthy_node_resolves_what_it_saw(nights):
    nights.run(lost(small_mtu("gpu2", "gpu3"), "gpu6"))
    report = nights.run(small_mtu(), ["gpu1", "gpu2", "gpu6"])
    assert listed(report, "resolved") == {"mtu-mismatch": "gpu2", "node-unreachable": "gpu6"}
    assert listed(report, "not_retested") == {"mtu-mismatch": "gpu3"}


def test_a_slow_link_is_resolved_only_with_both_its_ends(nights):
    assert blamed(nights.run(cluster(6), slow={"gpu1 gpu4": [40]})) == {"bandwidth-low": "gpu1 gpu4"}
    assert listed(nights.run(cluster(6), ["gpu1", "gpu2"]), "resolved") == {}
    assert listed(nights.run(cluster(6)), "resolved") == {"bandwidth-low": "gpu1 gpu4"}


def test_a_busy_node_keeps_its_findings_under_load_and_the_time_of_its_last_proof(nights):
    nights.run(cluster())
    nights.run(cluster(), slow={"gpu2": [40]})
    report = nights.run(change(cluster(), "gpu2.snapshot.host.other_work", ("Slurm job 7",)))
    assert (report["verdict"], listed(report, "not_retested")) == ("pass", {"bandwidth-low": "gpu2"})
    assert [node["last_proved_at"] for node in report["nodes"]] == [night(3), night(1), night(3), night(3)]
    assert "Deferred: gpu2, last passed under load 2031-01-01 02:00 UTC." in report_text(report)
    assert nights.run(cluster(fabric_load="none"))["nodes"][0]["last_proved_at"] == night(3)


def test_a_waived_failure_is_no_proof(nights):
    nights.run(cluster())
    waiver = {"code": "allreduce-failed", "hosts": "gpu3", "reason": "Known", "expires": "2032-01-01"}
    report = nights.run(cluster(fabric_waivers=[waiver]), reducing={"gpu3": ["timeout"]})
    assert (report["verdict"], {node["last_proved_at"] for node in report["nodes"]}) == ("pass", {night(1)})


def test_what_is_not_seen_for_90_days_is_forgotten(nights):
    nights.run(small_mtu("gpu6"))
    nights.number = 90
    assert listed(nights.run(cluster(4)), "not_retested") == {"mtu-mismatch": "gpu6"}
    assert listed(nights.run(cluster(4)), "not_retested") == {}
    assert list(nights.history.nodes) == list(cluster(4))


def test_drift_is_reported_once_even_if_the_node_was_away_meanwhile(nights):
    nights.run(change(cluster(), "*.snapshot.job.environment", {"NCCL_DEBUG": "WARN"}))
    assert len(nights.run(lost(cluster(), "gpu1"))["changes"]["drift"]) == 3
    records = change(cluster(), "*.snapshot.job.rdma.ports.0.firmware", "28.42.1000")
    records = change(records, "*.snapshot.host.gpus.driver_version", "575.51.03")
    report = nights.run(records)
    assert [tuple(item.values())[1:] for item in report["changes"]["drift"] if item["node"] == "gpu1"] == [
        ("the NVIDIA driver", "570.124.06", "575.51.03"),
        ("the firmware on rail0", "28.41.1000", "28.42.1000"),
        ("the variable NCCL_DEBUG", "WARN", None),
    ]
    assert "on gpu1, gpu2, gpu3 and gpu4, the firmware on rail0 was 28.41.1000 and is 28.42.1000" in report_text(report)
    assert (report["verdict"], nights.run(records)["changes"]["drift"]) == ("pass", [])


def counting(boot, uptime_s, errors, flaps):
    counts = {"mlx5_0:1": {"symbol_error": errors}, "ens0": {"carrier_down_count": flaps}, "docker0": {"x": uptime_s}}
    return change(cluster(), "gpu2.snapshot.host.counters", Counters(counts, boot, uptime_s))


@pytest.mark.parametrize(
    ("later", "rises", "code"),
    [
        pytest.param(("a", 200, 500, 4), {}, None, id="old counts"),
        pytest.param(("a", 200, 503, 4), {"symbol_error": 3}, None, id="a few errors"),
        pytest.param(("a", 200, 900, 4), {"symbol_error": 400}, "link-errors?", id="many errors"),
        pytest.param(("a", 200, 500, 5), {"carrier_down_count": 1}, "link-flapping?", id="a flap"),
        pytest.param(("a", 200, 60, 4), {"symbol_error": 60}, "link-errors?", id="cleared"),
        pytest.param(("b", 50, 0, 1), {"carrier_down_count": 1}, None, id="clean restart"),
        pytest.param(("b", 50, 500, 0), {}, None, id="kept through a restart"),
        pytest.param(("b", 900, 505, 0), {"symbol_error": 505}, "link-errors?", id="more after a restart"),
        pytest.param(("b", 900, 0, 4), {"carrier_down_count": 4}, "link-flapping?", id="as many after a restart"),
        pytest.param(("a", 90, 480, 3), {}, None, id="read before the other run's"),
    ],
)
def test_counters_between_runs(nights, later, rises, code):
    assert nights.run(counting("a", 100, 500, 4))["findings"] == []
    report = nights.run(counting(*later))
    assert {item["counter"]: item["rise"] for item in report["changes"]["counters"]} == rises
    assert (report["verdict"], blamed(report)) == ("pass", {code: "gpu2"} if code else {})
    again = counting(*later) if later[:2] != ("a", 90) else counting("a", 300, 500, 4)
    assert nights.run(again)["changes"]["counters"] == []


def test_the_flap_of_a_repair_is_no_new_finding(nights):
    nights.run(change(counting("a", 100, 0, 0), "gpu2.snapshot.job.network.interfaces.ens0.mtu", 1500))
    report = nights.run(counting("a", 200, 0, 1))
    assert (report["findings"], len(report["changes"]["counters"])) == ([], 1)


def after_a_job(steps, **rises):
    records = change(cluster(), "*.snapshot.host.counters", reading(steps))
    for name, own in rises.items():
        records = change(records, f"{name}.snapshot.host.counters", reading(steps, **own))
    return records


def test_what_healthy_jobs_count_between_runs_is_not_listed_and_a_lossy_port_is(nights):
    nights.run(after_a_job(1))
    assert "Nothing has changed since the run" in report_text(nights.run(after_a_job(2)))
    report = nights.run(after_a_job(3, gpu2={"out_of_sequence": 9000, "local_ack_timeout_err": 2}))
    assert blamed(report) == {"retransmits-high?": "gpu2"}
    assert "Since the last run, RDMA traffic lost packets at mlx5_1:1 on gpu2." in report_text(report)
    assert "Counter: on gpu2, mlx5_1:1 out_of_sequence +9000 (0.09% of packets)." in report_text(report)
    assert [item["counter"] for item in report["changes"]["counters"]] == ["out_of_sequence", "local_ack_timeout_err"]


def test_a_switch_that_restarted_between_runs_is_one_warning(nights):
    nights.run(after_a_job(1))
    report = nights.run(after_a_job(2, **{name: {"link_downed": 1} for name in cluster()}))
    assert (report["verdict"], blamed(report)) == ("pass", {"switch-flapping?": "gpu1 gpu2 gpu3 gpu4"})


def test_a_slow_decline_of_all_nodes_shows_against_the_baseline_until_that_is_renewed(nights):
    def at(gbps, **options):
        return nights.run(cluster(), slow={"": [gbps]}, **options)

    assert [at(gbps)["findings"] for gbps in (370, 345, 320)] == [[], [], []]
    report = at(300)
    assert (report["verdict"], blamed(report)) == ("pass", {"bandwidth-low?": "gpu1 gpu2 gpu3 gpu4"})
    assert "gpu1 reaches 300 Gb/s with gpu3 on rail0, where its baseline of 2031-01-01 is 370" in report_text(report)
    assert [at(300, new_baseline=True)["findings"], at(300)["findings"]] == [[], []]


def test_a_slow_node_is_one_finding_and_sets_no_baseline(nights):
    nights.run(cluster(), slow={"gpu2": [40]})
    assert [key.split()[0] for key in nights.history.nodes["gpu2"].baselines] == ["rail0"]
    nights.run(cluster())
    assert blamed(nights.run(cluster(), slow={"gpu2": [40]})) == {"bandwidth-low": "gpu2"}


def test_format_1_stays_readable(nights):
    nights.history, nights.number = loads(FORMAT_1), 1
    report = nights.run(cluster())
    assert listed(report, "resolved") == {"memlock-low": "gpu2"}
    assert [item["before"] for item in report["changes"]["drift"]] == ["28.39.1002"]
    assert [item["rise"] for item in report["changes"]["counters"]] == [2]
    assert blamed(report) == {"bandwidth-low?": "gpu2"}


def test_a_job_slice_says_that_it_is_one(nights):
    report = nights.run(cluster(fabric_expected_nodes="12"))
    assert (report["nodes_missing"], summarise(report)["partial"]) == (8, True)
    assert "only part of the cluster. It is missing 8 of fabric_expected_nodes" in report_text(report)
    assert not summarise(nights.run(cluster(fabric_expected_nodes=4)))["partial"]


def test_at_1024_nodes_the_summary_is_small_and_the_text_has_every_host_and_fix(nights):
    report, names = nights.run(small_mtu("gpu2")), [f"gpu-rack{at // 8:03}-{at % 8}" for at in range(1024)]
    finding, node = report["findings"][0], report["nodes"][1]
    step = next(step for step in finding["fix"] if step.get("run_on") == "gpu2")
    steps = [{**step, "run_on": name} for name in names] + [{**step, "command": "odd one", "run_on": names[700]}]
    report["nodes"] = [{**node, "name": name} for name in names]
    report["findings"] = [{**finding, "hosts": names, "fix": steps}]
    text = report_text(report)
    assert all(text.count(name) >= 2 for name in names)
    assert (text.count(step["command"]), text.count("odd one")) == (2, 1)
    assert len(text) < 60_000

    report["findings"] *= 100
    assert summarise(report)["blamed_hosts"] == names
    assert len(json.dumps(summarise(report))) < 32_000
