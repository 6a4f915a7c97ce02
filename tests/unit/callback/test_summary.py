"""The summary callback and Ansible's own, under real ansible-playbook with no node."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.folding import (
    Message,
    fold_results,
    fold_warnings,
    host_list,
)

from bench import synthetic
from lab.host import PROJECT
from tests.faults.recordings import RECORDED
from tests.support.their_playbook import ARGUMENTS, assert_summarised

PLAYBOOK = Path(sys.executable).with_name("ansible-playbook")
ENVIRONMENT = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "PYTHONWARNINGS": "ignore", "TERM": "xterm"}
FAULT = RECORDED / "route-through-management.json"


def play(*arguments, **environment):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([PLAYBOOK, *arguments], cwd=PROJECT, env=ENVIRONMENT | environment, **options)


def replaying(directory, recording=FAULT):
    variables = {"fabric_observations": str(recording), "fabric_report_dir": str(directory)}
    return "-i", "localhost,", "playbooks/replay.yml", "-e", json.dumps(variables)


def test_someone_elses_playbook_needs_no_installed_collection():
    assert_summarised(play(*ARGUMENTS).stdout)


@pytest.mark.parametrize("options", [(), ("-v",)])
def test_the_findings_and_the_verdict_come_last(tmp_path, options):
    done = play(*replaying(tmp_path), *options)
    before, findings = done.stdout.split("FAIL  route-wrong-device  node3, rail0\n")
    assert done.returncode
    assert re.search(r"^localhost +: ok=0 .*failed=1", before, re.MULTILINE)
    assert ("The verdict is fail." in before) == bool(options)
    ending = f"2 of 3 nodes are fit for jobs.\n  Report: {tmp_path}/report.html, and report.json beside it.\n"
    assert findings.endswith(f"\nVerdict: FAIL\n\n  {ending}")


@pytest.mark.parametrize("options", [(), ("-v",)])
def test_a_failure_after_a_pass_comes_after_it(tmp_path, options):
    (tmp_path / "report.html").mkdir()
    output = play(*replaying(tmp_path, RECORDED / "healthy-roce.json"), *options).stdout
    assert re.search(r"Verdict: PASS.*FAILED! => [^\n]*Cannot write .*failed=1", output, re.DOTALL)
    assert (output.count("Verdict"), output.count("Report: ")) == (1, 0)


def test_a_playbook_that_goes_on_has_the_findings_first_and_the_verdict_last(tmp_path):
    replay = {"railyard.fabric._replay": {"path": str(FAULT)}, "ignore_errors": True}
    tasks = [replay, {"debug": {"msg": "what next"}}]
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    output = play(tmp_path / "play.yml", "-e", f"fabric_report_dir={tmp_path}").stdout
    assert re.search(r"FAIL  route-wrong-device.*what next.*PLAY RECAP.*\nVerdict: FAIL\n$", output, re.DOTALL)


def test_what_is_held_back_is_printed_when_an_error_ends_the_run(tmp_path):
    tasks = [{"railyard.fabric._replay": {"path": str(FAULT)}, "ignore_errors": True}]
    plays = [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}, {"hosts": "{{ not_set }}"}]
    (tmp_path / "play.yml").write_text(json.dumps(plays))
    output = play(tmp_path / "play.yml", "-e", f"fabric_report_dir={tmp_path}").stdout
    assert ("not_set" in output, "Verdict: FAIL" in output, "PLAY RECAP" in output) == (True, True, False)


@pytest.mark.parametrize("callback", ["default", "minimal"])
def test_other_callbacks_have_the_report_as_text(tmp_path, callback):
    output = play(*replaying(tmp_path), ANSIBLE_STDOUT_CALLBACK=callback).stdout
    assert "\n  Fix, on node3:  ip route del 192.0.2.0/25 via 198.51.100.1 dev eth0\n" in output
    assert output.count("Verdict: FAIL") == 1


def test_a_terminal_has_a_status_line_that_is_erased(tmp_path):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([PLAYBOOK, *replaying(tmp_path)], cwd=PROJECT, env=ENVIRONMENT, **streams):
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
    shown = [line.rpartition("\x1b[1G\x1b[K")[2] for line in output.decode().split("\r\n")]
    assert b"  Diagnose the saved observations (1 done, 1 failed)" in output
    assert not any("Diagnose" in line for line in shown)
    assert "\x1b[0;31mVerdict: FAIL\x1b[0m" in shown


def test_a_healthy_run_has_as_many_lines_at_any_size():
    small, large = (synthetic.validate(size).output.splitlines() for size in (3, 64))
    assert "  Start the all-reduce" in large
    assert "  64 of 64 nodes are fit for jobs." in large
    assert len(small) == len(large) <= 30


@pytest.mark.parametrize(
    ("hosts", "text"),
    [
        (["n10", "n9", "login"], "login, n9, n10"),
        ([f"gpu{number:02}" for number in (*range(1, 13), 14)], "gpu[01-12,14]"),
        ([*(f"r1n{number}.lab" for number in range(7)), "r2n1.lab"], "r1n[0-6].lab, r2n1.lab"),
        ([f"n{number}" for number in range(5, 13)], "n[5-12]"),
        (["n1", "n2", "n3", "n04", "n5", "n6", "n7"], "n1, n2, n3, n04, n5, n6, n7"),
    ],
)
def test_every_host_is_named(hosts, text):
    assert host_list(hosts) == text


def test_diffs_are_folded_only_if_they_differ_in_nothing_but_the_hosts_own_name():
    def block(host, mtu):
        return Message(f"-127.0.1.1 {host}\n+192.0.2.1 n1\n+mtu {mtu}"), Message(f"changed: [{host}]")

    blocks = {"n3": block("n3", 1500), "n2": block("n2", 9000), "n1": block("n1", 9000)}
    assert [message.text for message in fold_results(blocks, exact=False)] == [
        "-127.0.1.1 <host>\n+192.0.2.1 n1\n+mtu 9000",
        "changed: [n1, n2]",
        *(message.text for message in blocks["n3"]),
    ]


def test_a_warning_that_names_each_host_is_one_line():
    warnings = [(f"n{number}", Message(f"[WARNING]: Host 'n{number}' is\nodd.")) for number in range(1, 1025)]
    assert list(fold_warnings(warnings)) == [Message("[WARNING]: Host '<host>' is odd. (on n[1-1024])")]
