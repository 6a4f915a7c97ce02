"""The shipped templates and workflow under real ansible-runner. No AWX server takes part."""

import json

import pytest

from lab.software import oldest_ansible
from tests.faults.namespaces import UNSHIELD
from tests.support.awx import launch, run_workflow
from tests.support.provisioned import provisioned_namespaces

ANSWERS = {"fabric_load": "none", "fabric_skip_checks": ["verbs", "rdma_cm"]}


@pytest.fixture(scope="module")
def site():
    with provisioned_namespaces(3) as cluster:
        yield cluster


def test_the_workflow_provisions_only_the_blamed_node(site):
    peers = "grep -E 'node[13]' /etc/hosts | grep -v -e BEGIN -e END"
    known = site.sh("node2", peers)
    site.sh("node2", f"sed -i 's/^127.0.0.1.*/& node2/' /etc/hosts; {UNSHIELD}")
    # This is no fault, but provisioning would put it back.
    site.sh("node3", "rm /etc/security/limits.d/*railyard*")

    jobs = run_workflow(site, ANSWERS | {"fabric_history_host": "node1", "fabric_history_dir": "/srv/history"})

    assert {step: job.status for step, job in jobs.items()} == {
        "validate": "failed",
        "fix": "successful",
        "validate-again": "successful",
    }
    first, fix, again = jobs.values()
    assert list(first.artifacts) == ["railyard"]
    summary = first.artifacts["railyard"]
    assert (summary["verdict"], summary["blamed_hosts"], summary["partial"]) == ("fail", ["node2"], False)
    assert (summary["checks"]["names"], summary["checks"]["bandwidth"]) == ("failed", "skipped")
    assert (list(first.stats["failures"]), first.stats["changed"]) == (["node2"], {})
    assert "FAIL  hostname-loopback  node2" in first.output

    assert list(fix.stats["changed"]) == ["node2"]
    assert site.sh("node2", peers) == known
    assert "railyard" not in site.sh("node3", "ls /etc/security/limits.d")

    # The first step's summary came in as an extra variable, and must not show through.
    summary = again.artifacts["railyard"]
    assert (summary["verdict"], summary["blamed_hosts"], summary["counts"]["fit"]) == ("pass", [], 3)
    # Each job's disk is gone, so this came from the history's host.
    assert (summary["history"], summary["counts"]["resolved"] > 0) == ("ok", True)
    assert json.loads(site.sh("node1", "cat /srv/history/latest/report.json"))["verdict"] == "pass"


@pytest.mark.parametrize(
    ("variables", "status", "words"),
    [
        ({"railyard": {"verdict": "incomplete", "blamed_hosts": []}}, "successful", "No node is blamed"),
        ({"railyard": {"blamed_hosts": ["node1"], "patch_only_hosts": ["node1"]}}, "successful", "is a patch of"),
        ({}, "failed", "stopped without a report"),
        ({"railyard": {"blamed_hosts": ["node1", "all"]}}, "failed", "railyard.blamed_hosts has all, which"),
    ],
)
def test_the_fix_contacts_no_node_unless_nodes_are_blamed(site, variables, status, words):
    contacted = site.directory / "contacted"
    ssh = site.directory / "ssh"
    ssh.write_text(f"#!/bin/sh\ntouch {contacted}; exit 255\n")
    ssh.chmod(0o755)
    environment = {"ANSIBLE_SSH_EXECUTABLE": str(ssh), "PATH": f"{oldest_ansible()}:/usr/bin:/bin"}
    job = launch(site, "Railyard fix", variables, environment=environment)
    assert job.status == status
    assert words in job.output
    assert not contacted.exists()


@pytest.mark.long
def test_a_limited_job_says_so(site):
    job = launch(site, "Railyard validate", ANSWERS, limit="node1,node3")
    summary = job.artifacts["railyard"]
    assert (job.status, summary["partial"], summary["counts"]["left_out"]) == ("successful", True, 1)
    assert "only part of the cluster" in job.output
