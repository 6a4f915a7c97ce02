"""Strict runs, and the report of an acceptance, on synthetic nodes."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.version import VERSION
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import (
    observation_files,
    report_files,
    write_files,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.replay import replay
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.summary import summarise
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import failure_lines, report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._scheduler.evidence import collect_evidence
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from lab.host import PROJECT
from tests.support.ansible import ansible
from tests.support.runs import SCHEMA, blamed
from tests.support.synthetic import change, cluster, probed
from tests.support.synthetic_acceptance import NOW, acceptance_report, accepted, odd_port


def with_warning(**variables):
    return change(cluster(**variables), "gpu2.snapshot.job.rdma.ports.*.firmware", "28.39.1002")


def waiver(code, expires="2026-12-31"):
    return [{"code": code, "hosts": ["gpu2"], "reason": "Agreed with the customer.", "expires": expires}]


def rendered(report, name):
    return report_files(report)[name]()


def junit_counts(report):
    root = ElementTree.fromstring(rendered(report, "junit.xml"))
    return int(root.get("failures")), int(root.get("errors"))


def criteria(report):
    jsonschema.validate(report, SCHEMA)
    return {item["name"]: tuple(item.values())[1:] for item in report["acceptance"]["criteria"]}


def not_passed(report):
    return {name: item[0] for name, item in criteria(report).items() if item[0] != "passed"}


WARNING = next(iter(blamed(acceptance_report(probed(with_warning()))))).rstrip("?")


def test_the_version_is_the_collections():
    assert yaml.safe_load((PROJECT / "galaxy.yml").read_text())["version"] == VERSION


def test_a_warning_fails_a_strict_run_and_takes_no_node_out_of_service():
    diagnosis = diagnose(Observations(probed(with_warning(fabric_strict="yes"))))
    report = build_report(diagnosis)
    assert (report["verdict"], blamed(report)) == ("fail", {f"{WARNING}?": "gpu2"})
    assert list(failure_lines(report)) == ["gpu2"]
    assert junit_counts(report) == (1, 0)
    assert summarise(report).items() >= {"verdict": "fail", "strict": True, "blamed_hosts": []}.items()
    assert "its warnings fail it" in report_text(report)
    assert {(node.status, node.faults) for node in collect_evidence(diagnosis, report).values()} == {("fit", ())}
    assert rendered(report, "slurm-exclude.txt").strip() == ""


@pytest.mark.parametrize(("expires", "verdict"), [("2026-12-31", "pass"), ("2026-01-01", "fail")])
def test_a_waiver_covers_a_warning_until_it_expires(expires, verdict):
    report = acceptance_report(accepted(with_warning(fabric_waivers=waiver(WARNING, expires))))
    assert report["verdict"] == verdict
    assert list(not_passed(report).values()) == ["waived" if verdict == "pass" else "failed"]
    assert ("with the waivers above" in rendered(report, "report.html")) == (verdict == "pass")


def test_replay_can_be_strict(tmp_path):
    write_files(tmp_path, observation_files(Observations(probed(with_warning()))))
    assert replay(tmp_path)[0]["verdict"] == "pass"
    variables = json.dumps({"fabric_observations": str(tmp_path), "fabric_report_dir": str(tmp_path)})
    output = ansible("ansible-playbook", "playbooks/replay.yml", "-e", variables, "-e", "fabric_strict=true", status=2)
    assert "Verdict: FAIL" in output


def test_an_acceptance_replays_as_it_was_and_stays_strict(tmp_path):
    observations = Observations(accepted(with_warning()), finished_at=NOW, version="0.0.9")
    write_files(tmp_path, observation_files(observations))
    report, _files = replay(tmp_path, strict=False)
    assert report == {**build_report(diagnose(observations)), "replayed": True}
    assert (report["verdict"], report["acceptance"]["version"]) == ("fail", "0.0.9")
    assert report["acceptance"]["hardware"][1]["adapters"][1]["serial_number"] == "SYN00002X001"
    assert report["validate_command"] == "ansible-playbook playbooks/accept.yml"


def test_a_pass_quotes_the_worst_of_each_measurement():
    report = acceptance_report(
        accepted(cluster(), odd_port("gpu3", 100), slow={"gpu2 gpu4": [300]}, late={"gpu1 gpu4": [4]})
    )
    assert (report["verdict"], not_passed(report), junit_counts(report), failure_lines(report)) == (
        "pass",
        {},
        (0, 0),
        {},
    )
    found = criteria(report)
    assert found["Bandwidth"][1:] == ("At least 259 Gb/s", "300 Gb/s", "gpu2 to gpu4, rail1")
    assert found["Latency"][1:] == ("At most 17.5 us", "4 us", "gpu1 to gpu4, rail1")
    assert found["Soak duration"][2] == "30 min"
    assert found["Soak rate"][2] == "82%, at 100 Gb/s"
    assert found["Soak all-reduces"][2] == "nccl: correct 4,000 times on 8 ranks"


def test_a_finding_fails_its_own_criterion():
    report = acceptance_report(accepted(cluster(), odd_port("gpu3", 50)))
    assert not_passed(report) == {"Soak rate": "failed"}
    assert "gpu3" in criteria(report)["Soak rate"][3]


def without_a_pair(records):
    def others(results):
        return tuple(result for result in results if (result.peer, result.rail) != ("gpu3", "rail1"))

    return change(records, "gpu1.flow_results", others)


def expecting_more():
    return accepted(cluster(fabric_expected_nodes=6))


@pytest.mark.parametrize(
    ("records", "left_out", "says"),
    [
        (lambda: accepted(cluster()), ("gpu5",), "This run left out gpu5."),
        (expecting_more, (), "This run is missing 2"),
        (lambda: accepted(cluster(1)), (), "gpu1 is the only node"),
        (lambda: accepted(cluster(fabric_skip_checks="names")), (), "names did not test gpu1, gpu2, gpu3 and gpu4"),
        (lambda: accepted(cluster(fabric_skip_checks="soak")), (), "soak did not test"),
        (lambda: accepted(cluster(fabric_load="none")), (), "fabric_load is none"),
        (lambda: accepted(change(cluster(), "gpu2.snapshot.host.other_work", ("Slurm job 7",))), (), "gpu2: busy with"),
        (lambda: without_a_pair(accepted(cluster())), (), "On rail1, 1 of the pairs among gpu1 and gpu3"),
        (
            lambda: accepted(
                change(cluster(fabric_waivers=waiver("port-down")), "gpu2.snapshot.job.rdma.ports.1.state", "DOWN")
            ),
            (),
            "gpu2: blocked by port-down",
        ),
    ],
)
def test_no_gap_passes_although_a_validation_would(records, left_out, says):
    records = records()
    report = acceptance_report(records, left_out)
    assert (report["verdict"], criteria(report)["Coverage"][0]) == ("incomplete", "incomplete")
    assert says in report_text(report)
    assert says in rendered(report, "report.html")
    assert any(says in line for line in failure_lines(report).values())
    assert junit_counts(report)[1]
    validation = change(records, "*.settings", lambda settings: replace(settings, acceptance=False))
    assert acceptance_report(validation, left_out)["verdict"] == "pass"


def test_loss_over_the_threshold_that_was_not_confirmed_is_no_pass():
    records = change(accepted(cluster()), "gpu1.path_results.losses.0.out.1.lost", 60)
    report = acceptance_report(records)
    assert (report["verdict"], report["findings"], criteria(report)["Packet loss"][0]) == (
        "incomplete",
        [],
        "incomplete",
    )
    assert ": 60 of " in criteria(report)["Packet loss"][2]


def test_text_from_an_adapter_stays_text():
    records = change(accepted(cluster()), "gpu1.hardware.adapters.0.serial_number", "<script>\x1b")
    assert "&lt;script&gt;\ufffd" in rendered(acceptance_report(records), "report.html")
