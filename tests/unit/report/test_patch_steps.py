"""How a report prints a patch of the job's manifest, and that the printed command applies it."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from ansible_collections.railyard.fabric.plugins.plugin_utils._catalogue import CATALOGUE
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.printable import repeat_variables
from ansible_collections.railyard.fabric.plugins.plugin_utils._findings.finding import Finding, Step
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.files import report_files
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import finding_data
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.summary import summarise
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import failure_lines, finding_text

from lab.host import PROJECT
from tests.support import synthetic
from tests.support.patches import JOB

VARIABLES = [{"name": "A", "value": "1"}, {"name": "B", "value": "it's {{ 1 }} {% $HOME"}]
PATCH = {"spec": {"containers": [{"name": "worker", "env": VARIABLES}]}}
RAILYARD = Invocation(repeat=(sys.executable, "-m", f"{Invocation.__module__.rsplit('.', 2)[0]}._cli"), ssh=("ssh",))


def finding(invocation=RAILYARD, manifests=(), host="gpu1", step=None):
    found = Finding(CATALOGUE["node-unreachable"], (host,), "Wrong.", (step or Step("Set them.", patch=PATCH),))
    return finding_data(found, invocation, {host: 0}, manifests=manifests)


@pytest.mark.parametrize("invocation", [RAILYARD, Invocation(site=str(PROJECT / "site.yml"))])
def test_the_printed_command_patches_the_file_from_any_directory(tmp_path, invocation):
    (job := tmp_path / "-my job's.yaml").write_text(JOB)
    (step,) = finding(invocation, [job.name])["fix"]
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    path |= {"PYTHONPATH": str(PROJECT / "collections")} if invocation.is_railyard else {}

    done = subprocess.run(step["command"], shell=True, cwd=tmp_path, env=path, input="", text=True, capture_output=True)

    assert (done.returncode, step["run_on"], step["patch"]) == (0, "controller", PATCH)
    assert "[WARNING]" not in done.stderr
    assert '+ spec.containers[pytorch].env[A].value: "1"' in done.stdout
    worker = list(yaml.safe_load_all(job.read_text()))[1]["spec"]["pytorchReplicaSpecs"]["Worker"]
    assert worker["template"]["spec"]["containers"][1]["env"] == VARIABLES


def test_without_a_file_the_patch_is_shown_as_yaml():
    entry = finding(manifests=[""])
    report = {**synthetic.report_of(synthetic.probed(synthetic.cluster(2))), "findings": [entry]}

    assert entry["fix"] == [{"text": "Set them.", "patch": PATCH}]
    assert yaml.safe_load(finding_text(entry).partition("pod templates:\n")[2]) == PATCH
    assert "<pre>spec:\n  containers:\n  - name: worker\n" in report_files(report)["report.html"]()
    assert json.dumps(PATCH) in failure_lines(report)["gpu1"]


def test_the_summary_names_the_hosts_that_need_only_a_patch():
    findings = [finding(), finding(host="gpu2"), finding(host="gpu2", step=Step("Replace the cable."))]
    summary = summarise({**synthetic.report_of(synthetic.probed(synthetic.cluster(2))), "findings": findings})

    assert (summary["blamed_hosts"], summary["patch_only_hosts"]) == (["gpu1", "gpu2"], ["gpu1"])


@pytest.mark.parametrize("manifest", [{"spec": {"a": "hush"}}, "spec:\n  a: hush", '{"spec":{"a":"hush"}}'])
def test_only_the_path_of_a_manifest_is_repeated(manifest):
    assert repeat_variables([{"fabric_job_pod": manifest}]) == ((), ("fabric_job_pod",))
    assert repeat_variables([{"fabric_job_pod": "job.yaml"}]) == (("-e", "fabric_job_pod=job.yaml"), ())
