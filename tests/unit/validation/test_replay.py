"""Every row of the fault table, diagnosed from a saved file with no cluster."""

import importlib
import json

import jsonschema
import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._catalogue import CATALOGUE
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli import preflight
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._common.errors import SettingsError
from ansible_collections.railyard.fabric.plugins.plugin_utils._findings.finding import Fault
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch import report as job_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.cluster_view import ClusterView
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.rounds import JobCheck
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import observation_files, write_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.replay import replay
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from lab.host import PROJECT
from tests.faults.case import assert_expected
from tests.faults.launches import LAUNCH_CASES
from tests.faults.manifests import MANIFEST_CASES
from tests.faults.recordings import RECORDED, as_text
from tests.faults.table import HARDWARE_CASES, LIVE_CASES, how_tested
from tests.support.ansible import ansible
from tests.support.runs import SCHEMA, blamed

STRAY_ROUTE = next(case for case in LIVE_CASES if case.name == "policy-route").recording


def assert_replays(case, path):
    report = build_report(diagnose(load(path)))
    jsonschema.validate(report, SCHEMA)
    assert_expected(case, report, report_text(report))


@pytest.mark.parametrize("case", LIVE_CASES, ids=lambda case: case.name)
def test_recorded(case):
    assert_replays(case, case.recording)


@pytest.mark.parametrize("case", LAUNCH_CASES, ids=lambda case: case.name)
def test_recorded_launch(case):
    report = job_report.build_report(JobCheck(ClusterView(load(case.recording)), case.processes))
    jsonschema.validate(report, SCHEMA)
    assert_expected(case, report, report_text(report))


@pytest.mark.parametrize("case", HARDWARE_CASES, ids=lambda case: case.name)
def test_synthetic(case, tmp_path):
    write_files(tmp_path, observation_files(Observations(case.records())))
    assert_replays(case, tmp_path)


@pytest.mark.parametrize("case", MANIFEST_CASES, ids=lambda case: case.name)
def test_manifest(case, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(case.documents))
    preflight.run(parse_arguments(["preflight", "job.yaml"]))
    assert_expected(case, json.loads((tmp_path / "reports/report.json").read_text()), capfd.readouterr().out)


def test_every_code_has_a_row_and_every_recording_too():
    assert [code for code in CATALOGUE if not how_tested(code)] == []
    assert set(RECORDED.iterdir()) == {case.recording for case in (*LIVE_CASES, *LAUNCH_CASES)}


def test_the_recordings_have_every_field_of_the_model():
    assert [path.name for path in RECORDED.iterdir() if as_text(load(path)) != path.read_text()] == []


def test_the_catalogue_has_every_fault_once():
    paths = (path.relative_to(PROJECT).with_suffix("") for path in (PROJECT / "plugins").rglob("*.py"))
    modules = [
        importlib.import_module(".".join(("ansible_collections.railyard.fabric", *path.parts))) for path in paths
    ]
    faults = {id(item): item for module in modules for item in vars(module).values() if isinstance(item, Fault)}
    assert sorted(fault.code for fault in faults.values()) == sorted(CATALOGUE)


def test_the_playbook_needs_no_inventory(tmp_path):
    variables = {"fabric_observations": str(STRAY_ROUTE), "fabric_report_dir": str(tmp_path)}
    output = ansible("ansible-playbook", "playbooks/replay.yml", "-e", json.dumps(variables), status=2)
    assert "FAIL  route-wrong-device  node3, rail0" in output
    assert blamed(json.loads((tmp_path / "report.json").read_text())) == {"route-wrong-device": "node3"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(tmp_path, encoding):
    text = json.dumps(json.loads(STRAY_ROUTE.read_text()), indent=2).replace("\n", "\r\n")
    (tmp_path / "saved").write_bytes(text.encode(encoding))
    assert load(tmp_path / "saved") == load(STRAY_ROUTE)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "is not valid JSON"),
        (lambda text: '{"schema_version": 1}', "does not contain saved observations"),
        (lambda text: text.replace('"railyard_observations": 1', '"railyard_observations": 2'), "has format 2"),
        (lambda text: text.replace('"mtu": 4200', '"mtu": "big"'), "interfaces: mtu: expected int, got 'big'"),
        (lambda text: text.replace('"mtu": 4200', f'"mtu": {10**400}'), "interfaces: mtu: expected int, got 1000"),
        (lambda text: text.replace('"ip": "192.0.2.3"', '"ip": "x"'), "has a value that no node reports: ValueError"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    (tmp_path / "saved").write_text(damage(STRAY_ROUTE.read_text()))
    with pytest.raises(SettingsError, match=message):
        replay(tmp_path / "saved")
