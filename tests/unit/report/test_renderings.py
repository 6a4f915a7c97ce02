"""The files that are made from a report. tests/nodes/test_report_readers.py gives them to real programs."""

import json

import junitparser
import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import RailyardError
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.ranges import fold_names
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.hostfile import expand_node_list, parse_hostfile
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.comparison import HistoryComparison
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.model import EMPTY
from ansible_collections.railyard.fabric.plugins.plugin_utils._report import files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.heat_map import Level, heat_maps
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.junit import junit
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.metrics import metrics
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.node_lists import (
    hostfile,
    slurm_exclude,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.page import page
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import failure_lines, report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support import reports, synthetic
from tests.support.ansible import ansible

CLUSTER_FILES = ("fit.hostfile", "slurm-exclude.txt", "railyard.prom")


def outcomes(report):
    suites = junitparser.JUnitXml.fromstring(junit(report).encode())
    for suite in suites:
        written = (suite.tests, suite.failures, suite.errors, suite.skipped)
        suite.update_statistics()
        assert written == (suite.tests, suite.failures, suite.errors, suite.skipped)
    return {case.name: [type(result).__name__ for result in case.result] for suite in suites for case in suite}


def write_report(directory, report):
    files.write_files(directory, files.report_files(report))


def contents(directory, names):
    return [(directory / name).read_text() for name in names]


@pytest.mark.parametrize("name", sorted(path.stem for path in reports.RECORDED.iterdir()))
def test_every_recording_is_rendered_with_its_verdict(name):
    report = reports.recorded(name)
    red = any(kinds in (["Failure"], ["Error"]) for kinds in outcomes(report).values())
    assert red == (report["verdict"] != "pass")
    text = page(report)
    assert all(f"<code>{finding['code']}</code>" in text for finding in report["findings"])
    unfit = [node for node in report["nodes"] if node["status"] == "unfit"]
    assert bool(slurm_exclude(report).strip()) == bool(unfit)


def test_junit_fails_only_on_what_fails_the_run():
    report = reports.with_history(reports.slow_node())
    report["checks"][2]["status"], report["left_out"] = "not_run", ["gpu9"]
    expected = {
        "bandwidth-low (gpu3)": ["Failure"],
        "bandwidth-low (gpu5)": ["Skipped"],
        "mtu-mismatch (gpu2)": [],
        "bandwidth": ["Failure"],
        "names": ["Error"],
        "tcp": [],
        "gpu3": ["Failure"],
        "gpu5": [],
        "gpu6": ["Skipped"],
        "gpu9": ["Skipped"],
    }
    assert outcomes(report).items() >= expected.items()


def test_the_files_follow_a_fault_from_found_to_waived_to_resolved():
    waiver = {"code": "bandwidth-low", "hosts": ["gpu3"], "reason": "On order.", "expires": "2031-01-09"}
    nights, history = [], EMPTY
    for day, (waivers, gbps) in enumerate([([], 92), ([waiver], 92), ([], 370)], 1):
        records = synthetic.probed(synthetic.cluster(fabric_waivers=waivers), slow={"gpu3": [gbps]})
        review = HistoryComparison(
            diagnose(Observations(records, finished_at=f"2031-01-0{day}T02:00:00+00:00")), history, False
        )
        history = review.history
        nights.append(review.report())
    assert [outcomes(night)["bandwidth-low (gpu3)"] for night in nights] == [["Failure"], ["Skipped"], []]
    assert ["Failure"] not in outcomes(nights[1]).values()
    assert [slurm_exclude(night) for night in nights] == ["gpu3\n", "\n", "\n"]
    for night, words in zip(nights, [">new<", "open since 2031-01-01 02:00 UTC", "✓ resolved"], strict=True):
        assert words in page(night)
    assert 'expiry_timestamp_seconds{code="bandwidth-low",host="gpu3"} 1925769600\n' in metrics(nights[1])
    assert 'proved_timestamp_seconds{fabric="fabric",host="gpu3"} 1925172000\n' in metrics(nights[2])


def test_junit_keeps_odd_text_as_text():
    suites = junitparser.JUnitXml.fromstring(junit(reports.with_odd_text(reports.slow_node())).encode())
    [failure] = next(iter(next(iter(suites)))).result
    assert failure.message.startswith(reports.ODD_TEXT)
    assert reports.ODD_TEXT in failure.text


def test_odd_text_cannot_control_the_terminal_and_adds_no_line():
    plain = reports.with_history(reports.slow_node())
    odd = reports.with_odd_text(plain)
    lines = [*report_text(odd).split("\n"), *failure_lines(odd).values(), *metrics(odd).split("\n")]
    assert [line for line in lines if not line.isprintable() or line.startswith("second line")] == []
    assert metrics(odd).count("\n") == metrics(plain).count("\n")
    assert reports.ODD_TEXT in report_text(odd)


def test_a_refusal_cannot_control_the_terminal(tmp_path):
    variables = {"fabric_log": str(tmp_path / "a\x9b2J\u202e"), "fabric_report_dir": str(tmp_path)}
    output = ansible("ansible-playbook", "playbooks/explain.yml", "-e", json.dumps(variables), status=2)
    assert "/a\ufffd2J\ufffd: No such file" in output


def test_the_lists_leave_an_untested_node_out_of_both():
    report = reports.with_history(reports.slow_node())
    assert hostfile(report).splitlines()[1:] == [f"gpu{number} slots=8" for number in (1, 2, 4, 5, 7, 8)]
    assert slurm_exclude(report) == "gpu3\n"


def test_the_lists_use_the_names_that_launchers_and_slurm_know():
    aliased = reports.recorded("healthy-with-other-inventory-names")
    assert list(parse_hostfile("", hostfile(aliased))) == ["node1", "node2", "node3"]
    nodes = [
        {"name": "a", "hostname": "node1.example.org"},
        {"name": "b", "hostname": "node2", "slurm_name": "gpu2"},
        {"name": "node3.example.org"},
        {"name": "node4", "hostname": "localhost"},
        {"name": "node5", "hostname": "two words"},
    ]
    assert slurm_exclude({"nodes": [{**node, "status": "unfit"} for node in nodes]}) == "gpu2,node[1,3-5]\n"


def test_a_name_that_is_no_host_name_stays_out_of_the_lists():
    report = reports.with_odd_text(reports.slow_node())
    assert list(parse_hostfile("", hostfile(report))) == [f"gpu{number}" for number in (1, 2, 5, 6, 7, 8)]
    assert slurm_exclude(report) == "\n"


def test_folding_keeps_every_name():
    names = ["gpu08", "gpu09", "gpu10", "gpu9", "gpu010", "login", "r1n1", "r1n3", "r2n1", "42", "a0"]
    assert sorted(expand_node_list(fold_names(names))) == sorted(names)
    assert "gpu[08-10]" in fold_names(names)


def test_the_heat_map_has_each_direction():
    rail0, rail1 = heat_maps(reports.recorded("one-pair-cannot-talk"))
    broken = max(rail0, rail1, key=lambda rail: rail.failed_paths)
    levels = [[mark and mark.level for mark in row] for row in broken.whole.rows]
    assert broken.failed_paths == 2 == sum(row.count(Level.FAILED) for row in levels)
    assert [row[at] for at, row in enumerate(levels)] == [None] * len(levels)
    assert not min(rail0, rail1, key=lambda rail: rail.failed_paths).has_problem


def test_each_fabric_has_its_own_maps_and_its_part_of_the_hostfile():
    nodes = [synthetic.node(number, fabric_name="ab"[number % 2]) for number in range(1, 6)]
    report = reports.dated(synthetic.report_of(synthetic.probed({node.name: node for node in nodes})))
    grids = {item.fabric: item.whole for item in heat_maps(report)}
    assert [heading.name for heading in grids["a"].headings] == ["gpu2", "gpu4"]
    assert [[bool(mark) for mark in row] for row in grids["a"].rows] == [[False, True], [True, False]]
    assert "# Fabric 'a'\ngpu2 slots=2\ngpu4 slots=2\n" in hostfile(report)


def test_a_whole_validation_writes_every_file(tmp_path):
    write_report(tmp_path, reports.slow_node())
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "report.html", "junit.xml", *CLUSTER_FILES}


@pytest.mark.parametrize("part", [{"left_out": ["gpu9"]}, {"nodes_missing": 4}, {"replayed": True}])
def test_a_run_that_does_not_know_the_cluster_leaves_its_state(tmp_path, part):
    write_report(tmp_path, reports.slow_node())
    before = contents(tmp_path, CLUSTER_FILES)
    write_report(tmp_path, {**reports.recorded("healthy-roce"), **part})
    assert contents(tmp_path, CLUSTER_FILES) == before
    text = (tmp_path / "report.html").read_text()
    assert "Replayed from" in text if "replayed" in part else "only part of the cluster" in text


def test_explain_and_replay_leave_the_state_of_the_cluster(tmp_path):
    write_report(tmp_path, reports.slow_node())
    before = contents(tmp_path, CLUSTER_FILES)
    (tmp_path / "log").write_text("NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n")
    recording = reports.RECORDED / "policy-route.json"
    variables = {"fabric_log": tmp_path / "log", "fabric_observations": recording, "fabric_report_dir": tmp_path}
    for playbook, words in (("explain", "It does not say whether nodes are fit"), ("replay", "Replayed from")):
        ansible("ansible-playbook", f"playbooks/{playbook}.yml", "-e", json.dumps(variables, default=str), status=2)
        assert words in (tmp_path / "report.html").read_text()
        assert contents(tmp_path, CLUSTER_FILES) == before


def test_a_run_that_stops_early_leaves_no_verdict_but_the_dated_state(tmp_path):
    write_report(tmp_path, reports.slow_node())
    files.set_aside_report(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"report.previous.json", *CLUSTER_FILES}


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "junit.xml").mkdir()
    with pytest.raises(RailyardError, match=r"junit\.xml: Is a directory"):
        write_report(tmp_path, reports.slow_node())
    assert not list(tmp_path.glob(".*"))
