"""What a release stored opens whole, and with the same meaning. tests/roles/test_upgrade.py has the files on nodes."""

import json
import re
import shutil

import jsonschema
import junitparser
import pytest
from ansible_collections.railyard.fabric.plugins.action.fabric_facts import facts_of
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import encode
from ansible_collections.railyard.fabric.plugins.module_utils._configure.boot_settings import (
    read_settings,
    settings_path,
)
from ansible_collections.railyard.fabric.plugins.module_utils._configure.change import Machine
from ansible_collections.railyard.fabric.plugins.module_utils._configure.gpudirect import boot as gpudirect
from ansible_collections.railyard.fabric.plugins.module_utils._configure.roce_qos import boot as roce_qos
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations, Problem
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import as_document, load
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.hostfile import parse_hostfile
from ansible_collections.railyard.fabric.plugins.plugin_utils._history import model as history
from ansible_collections.railyard.fabric.plugins.plugin_utils._history.comparison import HistoryComparison
from ansible_collections.railyard.fabric.plugins.plugin_utils._provision.opensm import configuration
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import report_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.replay import replay
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.summary import summarise
from ansible_collections.railyard.fabric.plugins.plugin_utils._scheduler.reason import Reason, parse_reason
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.releases import RELEASES
from tests.support.kubernetes import run_role
from tests.support.runs import SCHEMA
from tests.support.synthetic import change, cluster, probed, report_of

# These fields of a report are prose or commands, which a later release may word better.
WORDING = {"summary", "evidence", "jobs_see", "fix", "reason"}


def samples(pattern):
    """Parametrize a test with each frozen file that matches."""
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASES[0].parent)))


def differences(old, new, ignored=frozenset(), place=""):
    """Yield each place where `new` lacks or changes a value of `old`. It may have further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{place}.{key} is gone"
            elif key not in ignored:
                yield from differences(value, new[key], ignored, f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, ignored, f"{place}.{index}")
    elif old != new:
        yield f"{place} was {old!r} and is {new!r}"


def as_json(value):
    return json.loads(json.dumps(value, default=encode))


def read_json(path):
    return json.loads(path.read_text())


@samples("runs/*/observations.json")
def test_observations_lose_no_value(path):
    assert list(differences(read_json(path), as_json(as_document(load(path))))) == []


@samples("runs/*/report.json")
def test_a_report_is_still_valid_and_its_run_means_the_same(path):
    old = read_json(path)
    jsonschema.validate(old, SCHEMA)
    if path.with_name("history.json").exists():
        earlier = history.loads(path.with_name("earlier-history.json").read_bytes())
        new = HistoryComparison(diagnose(load(path.parent)), earlier, False).report()
    else:
        new = {"finished_at": old["finished_at"], **replay(path.parent)[0]}
    assert list(differences(old, as_json(new), WORDING)) == []


@samples("runs/*/*history.json")
def test_history_loses_no_value(path):
    assert list(differences(read_json(path), json.loads(history.dumps(history.loads(path.read_bytes()))))) == []


@samples("runs/*/history.json")
def test_findings_in_the_history_are_still_open(path):
    report = HistoryComparison(diagnose(load(path.parent)), history.loads(path.read_bytes()), False).report()
    stored = {
        item["code"]: ("open", item["history"]["since"])
        for item in read_json(path.with_name("report.json"))["findings"]
    }
    assert {item["code"]: (item["history"]["state"], item["history"]["since"]) for item in report["findings"]} == stored


def junit_cases(text):
    suites = junitparser.JUnitXml.fromstring(text.encode())
    return {(case.classname, case.name, *map(type, case.result)) for suite in suites for case in suite}


READERS = {
    "junit.xml": junit_cases,
    "railyard.prom": lambda text: {line for line in text.splitlines() if not line.startswith("# HELP")},
    "fit.hostfile": lambda text: set(parse_hostfile("fit.hostfile", text).items()),
    "slurm-exclude.txt": lambda text: {text},
    "report.html": lambda text: set(re.findall(r'<meta name="generator"[^>]*>', text)),
}


@pytest.mark.parametrize("name", READERS)
@samples("runs/*/report.html")
def test_other_programs_get_the_same_from_a_report(path, name):
    old = READERS[name](path.with_name(name).read_text())
    assert old
    assert old <= READERS[name](report_files(read_json(path.with_name("report.json")))[name]())


@samples("runs/*/facts-of-*.json")
def test_fabric_facts_keeps_its_keys_and_values(path):
    record = load(path.parent).records[path.stem.removeprefix("facts-of-")]
    assert list(differences(read_json(path)["railyard"], facts_of(record.snapshot.job))) == []


@pytest.mark.parametrize(
    ("role", "model"), [("roce_qos", roce_qos.QosSettings), ("gpudirect", gpudirect.GpudirectSettings)]
)
@samples("node.json")
def test_a_boot_services_settings_lose_no_value(path, role, model, tmp_path):
    header, *body = read_json(path)["provisioned"][settings_path(role)]["lines"]
    (file := tmp_path / settings_path(role).lstrip("/")).parent.mkdir(parents=True)
    file.write_text("".join([header, *body]))
    settings = read_settings(Machine(root=str(tmp_path)), role, model)
    assert list(differences(json.loads("".join(body)), as_json(settings))) == []


@samples("drain-reason.txt")
def test_a_drain_reason_says_what_to_check_again(path):
    expected = Reason(
        ("memlock-low", "port-down"), "On gpu3, mlx5_1 port 1 is down.", frozenset(["node", "192.0.2.0/24"])
    )
    assert parse_reason(path.read_text().strip()) == expected


@samples("runs/*/awx-artifact.json")
def test_the_awx_artifact_keeps_its_keys_and_values(path):
    assert list(differences(read_json(path), summarise(read_json(path.with_name("report.json")), "ok"))) == []


@samples("opensm.json")
def test_opensm_needs_no_restart(path):
    sample = read_json(path)
    assert configuration(**sample["arguments"]) == sample["files"]


@samples("manifests")
def test_a_run_on_one_node_keeps_the_other_in_the_manifests(path, tmp_path):
    shutil.copytree(path, tmp_path, dirs_exist_ok=True)
    assert not run_role(cluster(1), absent=["gpu2"], mode="render", dir=str(tmp_path)).changes
    assert run_role(cluster(3), mode="render", dir=str(tmp_path)).changes


def saved_by_0_1_0(records, directory):
    """Save and load records without the fields that say what 0.1.0 said only in its messages."""
    text = json.dumps(as_document(Observations(records)), default=encode)
    (directory / "observations.json").write_text(re.sub(r', "(cause|gpus_hang)": (null|false)', "", text))
    return load(directory)


def test_a_missing_srun_keeps_its_fix(tmp_path):
    problem = Problem("srun", "it exited with status 1: srun is not installed, or not on the path of the login")
    (finding,) = diagnose(saved_by_0_1_0(change(cluster(2), "gpu2.problem", problem), tmp_path)).findings
    assert "Install Slurm" in finding.fix[0].text


@pytest.mark.parametrize("place", ["snapshot.host.other_work", "became_busy"])
def test_gpus_that_hung_are_still_no_pass(tmp_path, place):
    records = change(cluster(3), f"gpu2.{place}", ("unknown GPU work (nvidia-smi hangs)",))
    records = probed(change(records, "gpu2.snapshot.job.software.gpus_visible", 0))
    assert (report_of(records)["verdict"], report_of(saved_by_0_1_0(records, tmp_path).records)["verdict"]) == (
        "pass",
        "incomplete",
    )
