"""The command over ssh: the same findings as the playbook, and no probe that outlives it."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import time

import pytest

from lab import host, slurm
from lab.cluster import ADMIN_USER, JOB_USER
from lab.host import wait_until
from tests.faults.case import assert_expected, injected
from tests.faults.namespaces import NODE_CASES
from tests.support.command import like_the_inventory, railyard
from tests.support.provisioned import provisioned_namespaces
from tests.support.runs import NEW_FILES, blamed, probe_processes, statuses, validate

SAMPLE = ("job-user-missing", "interface-down", "hostname-duplicate", "nccl-ifname-quoted", "policy-route")
# These need what only an inventory can say: a variable for one host.
ROWS = [
    pytest.param(case, id=case.name, marks=() if case.name in SAMPLE[:2] else pytest.mark.long)
    for case in NODE_CASES
    if not (case.hosts or case.aliases)
]


@pytest.mark.parametrize("case", ROWS)
def test_the_command_finds_what_the_playbook_finds(case):
    def findings(report):
        found = (item for item in report["findings"] if item["code"] not in case.tolerates)
        return [(item["code"], item["severity"], item["hosts"], item["rails"]) for item in found], statuses(report)

    with provisioned_namespaces(case.size) as cluster, injected(cluster, case):
        run = railyard(cluster, "validate")
        assert_expected(case, run.report, run.output)
        if case.name in SAMPLE:
            assert findings(run.report) == findings(validate(cluster).report)


def test_one_login_for_each_node_and_no_file_there(cluster):
    def logins(node):
        return (cluster.directory / f"{node}.log").read_text().count(f"Accepted publickey for {JOB_USER}")

    cluster.each(lambda node: cluster.sh(node, "touch /run/mark"))
    run = railyard(cluster, "validate", ansible_user=JOB_USER)
    assert (run.ok, run.report["findings"], statuses(run.report)["allreduce"]) == (True, [], "passed")
    assert cluster.each(logins) == [1, 1, 1]
    assert cluster.each(lambda node: cluster.sh(node, NEW_FILES) + probe_processes(cluster, node)) == [""] * 3
    written = {path.name for path in cluster.reports.iterdir()}
    assert validate(cluster, fabric_load="none").ok
    assert written == {path.name for path in cluster.reports.iterdir()}


def test_another_users_login_is_reached_with_sudo(cluster):
    run = railyard(cluster, "validate", "--load", "none", ansible_user=ADMIN_USER)
    assert (run.ok, {node["job_user"] for node in run.report["nodes"]}) == (True, {JOB_USER})


@contextlib.contextmanager
def on_a_terminal(cluster, **variables):
    """Start a validation, and yield it with a function that reads its terminal up to some text."""
    ours, theirs = pty.openpty()
    argv = ["railyard", "validate", *like_the_inventory(cluster, **variables)]
    environment, seen = {**cluster.ansible_environment(), "TERM": "xterm"}, []

    def read_until(text):
        while text not in "".join(seen):
            seen.append(os.read(ours, 4096).decode())
        return "".join(seen)

    # A shell starts its background jobs, and so perhaps these tests, with Ctrl-C ignored.
    argv = ["env", "--default-signal=INT", *argv]
    with subprocess.Popen(argv, env=environment, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            yield process, read_until
        finally:
            process.kill()
            os.close(ours)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_every_probe_ends_with_the_command(cluster, number):
    def left():
        return "".join(cluster.each(lambda node: probe_processes(cluster, node)))

    with on_a_terminal(cluster, fabric_skip_checks="bandwidth") as (process, read_until):
        read_until("Collect the all-reduce results: 0 of 3 nodes")
        assert left()
        process.send_signal(number)
        assert process.wait(10) == -number
        # The lease is five minutes.
        wait_until(lambda: not left(), 5, left)
    assert not (cluster.reports / "report.json").exists()


@pytest.mark.parametrize("fate", ["dies", pytest.param("freezes", marks=pytest.mark.long)])
def test_a_node_that_is_lost_in_mid_run_is_blamed_alone(cluster, fate):
    variables = {"fabric_skip_checks": "allreduce", "validate_bandwidth_duration": 1}
    with on_a_terminal(cluster, **variables) as (process, read_until):
        read_until("Collect the bandwidth results")
        started = time.monotonic()
        if fate == "dies":
            host.kill(cluster.directory / "node3.pid")
        else:
            cluster.sh("node3", "pkill -STOP --full 'railyard[:]'")
            read_until("waiting for node")
        shown = read_until("Verdict: ")
        assert process.wait(10) == 1
    print(f"The report came after {time.monotonic() - started:.0f} s.")
    assert "\n\x1b[1;31mFAIL  node-unreachable  node3\x1b[0m" in shown
    assert blamed(json.loads((cluster.reports / "report.json").read_text())) == {"node-unreachable": "node3"}


@pytest.mark.long
def test_a_controller_that_was_suspended_blames_nobody(cluster):
    with on_a_terminal(cluster, fabric_skip_checks="bandwidth") as (process, read_until):
        read_until("Collect the all-reduce results")
        process.send_signal(signal.SIGSTOP)
        time.sleep(40)
        process.send_signal(signal.SIGCONT)
        read_until("Verdict: ")
        assert process.wait(10) == 0


def test_history_and_slurm_on_another_host(cluster):
    slurm.start(cluster)
    variables = {
        "fabric_load": "none",
        "fabric_history_host": "node1",
        "fabric_history_dir": "/var/lib/history",
        "fabric_scheduler": "slurm",
        "fabric_scheduler_host": "node1",
        "fabric_scheduler_max_out": 1,
    }
    cluster.sh("node3", "ip link set eth2 down")
    assert "Drained gpu3 (node3): port-down" in railyard(cluster, "validate", **variables).output
    assert cluster.sh("node1", "sinfo --noheader --states=drain --format=%N").split() == ["gpu3"]
    cluster.sh("node3", "ip link set eth2 up")
    assert "Resolved: port-down on node3" in railyard(cluster, "validate", **variables).output
    lost = railyard(cluster, "validate", **{**variables, "fabric_history_dir": "/proc/history"})
    assert "/proc/history on node1" in lost.report["history_problem"]
