"""The command's input, its output and its exit status, without nodes."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.splitter import parse_kv
from ansible_collections.railyard.fabric.plugins.module_utils._common.channel import Inbox
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.action import plain
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.console import Console
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.invocation import invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.nodes import select_nodes
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.variables import read_variables
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.commands import playbook_command

from lab.host import PROJECT
from tests.faults.judge import JOB_LOGS
from tests.faults.recordings import RECORDED

RAILYARD = [sys.executable, PROJECT / "lab/bin/railyard"]
FAILED, HEALTHY = RECORDED / "interface-down.json", RECORDED / "healthy-with-ipv6-only.json"


def railyard(directory, *arguments, **options):
    environment = {"PATH": os.defpath, "TERM": "xterm", **options.pop("env", {})}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([*RAILYARD, *arguments], cwd=directory, env=environment, text=True, **options)


@pytest.mark.parametrize(
    "text",
    [
        "fabric_load=none",
        "fabric_load=none  fabric_depth=full",
        """fabric_launch="torchrun --nnodes 2 x.py" fabric_gpus=8""",
        "fabric_job_srun_options='--gres=gpu:8 -p a'",
        "fabric_job_user=",
        '{"fabric_networks": ["192.0.2.0/24"],\n\t"fabric_strict": true, "fabric_gpus": null}',
        "{fabric_waivers: [{code: a, expires: 2031-03-31, reason: Ærø}], fabric_strict: yes}",
    ],
)
def test_variables_are_read_as_ansible_reads_them(text):
    assert read_variables([text], pytest.fail) == plain(DataLoader().load(text) if text[0] == "{" else parse_kv(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_variables_and_the_last_value_wins(tmp_path, encoding):
    text = "---\r\nfabric_load: all\r\nfabric_depth: full\r\nntp: '{{ x }}'\r\nfabric_site_checks: [!unsafe '{{.Id}}']"
    (tmp_path / "all.yml").write_text(text, encoding)
    variables = read_variables([f"@{tmp_path}/all.yml", "fabric_load=none"], pytest.fail)
    assert variables == {"fabric_load": "none", "fabric_depth": "full", "fabric_site_checks": ["{{.Id}}"]}


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "SUBCOMMAND"),
        ("validate", "Name the nodes with --nodes"),
        ("validate --nodes a --hostfile b", "not allowed with"),
        ("validate --nodes gpu[1-", "is not a Slurm node list"),
        ("validate --nodes=-oProxyCommand=x", "is not a Slurm node list"),
        ("validate --hostfile nowhere", "Cannot read nowhere"),
        ("validate --nodes a --ssh-config nowhere", "Can't open user config file nowhere"),
        ("validate --nodes a --load some", "invalid choice"),
        ("validate --nodes a -e fabric_laod=none", "Did you mean fabric_load?"),
        ("validate --nodes a -e fabric_load", "takes name=value, JSON or @file"),
        ("validate --nodes a -e @nowhere", "Cannot read nowhere"),
        ("validate --nodes a -e {fabric_load", "is not JSON or YAML, at line 1"),
        ("validate --nodes a -e [1]", "must be a mapping"),
        ("validate --nodes a -e fabric_job_user={{x}}", "has a template"),
        ("validate --nodes a -e fabric_skip_checks=tpc", "Did you mean tcp?"),
        ("validate --nodes a -e validate_path_timeout=soon", "must be a number"),
        ("preflight --nodes a", "Give one of a script"),
        ("preflight --nodes a train.sh", "There is no script train.sh"),
        ("preflight --nodes a --then-run train.sh", "needs the command after `--`"),
        ("preflight --nodes a --then-run -- torchrun x.py", "is not a program on PATH"),
        ("preflight --nodes a --then-run -- A=1 true", "Put `env` before the variables"),
        ("validate --nodes a --ssh-config=", "Can't open user config file"),
        ("validate --nodes a --ssh-config=~root/nowhere", "config file /root/nowhere"),
        ("explain nowhere.log", "Cannot read nowhere.log"),
        ("replay /dev/null", "/dev/null"),
    ],
)
def test_bad_input_gets_its_cause_and_status_2(tmp_path, arguments, says):
    done = railyard(tmp_path, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_json_is_alone_on_stdout_and_is_the_file(tmp_path):
    done = railyard(tmp_path, "replay", "--json", FAILED)
    assert (done.returncode, done.stdout) == (1, (tmp_path / "reports/report.json").read_text())
    assert json.loads(done.stdout)["verdict"] == "fail"
    assert "Verdict: FAIL" in done.stderr


def test_piped_output_is_plain(tmp_path):
    done = railyard(tmp_path, "replay", HEALTHY)
    assert (done.returncode, done.stderr) == (0, "")
    assert "\nVerdict: PASS\n" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_a_terminal_gets_colour(tmp_path, environment, coloured):
    ours, theirs = pty.openpty()
    railyard(tmp_path, "replay", HEALTHY, stdout=theirs, env=environment)
    assert (b"\x1b[1;32mVerdict: PASS\x1b[0m" in os.read(ours, 1 << 16)) is coloured


def test_a_reader_that_has_left_changes_neither_status_nor_files(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = railyard(tmp_path, "replay", FAILED, stdout=writer)
    assert (done.returncode, done.stderr) == (1, "")
    assert (tmp_path / "reports/report.html").exists()


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ('"$@" replay "$RUN" <&- >&- 2>&-', 0, ""),
        ('"$@" replay "$RUN" >/dev/full', 0, "Cannot print the report: No space left"),
        ('"$@" replay --json "$RUN" >/dev/full', 2, "Cannot print report.json: No space left"),
        ('"$@" replay nowhere 2>/dev/full', 2, ""),
        ('rmdir "$PWD"; "$@" validate --nodes a', 2, "The working directory is gone"),
    ],
)
def test_a_closed_stream_or_a_full_disk_is_not_the_verdict_fail(tmp_path, line, status, says):
    argv, environment = ["/bin/sh", "-c", line, "sh", *RAILYARD], {"RUN": HEALTHY}
    done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == status
    assert says in done.stderr


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with open(reader) as source, ThreadPoolExecutor() as pool:
        received = pool.submit(source.read)
        with open(writer, "w") as stream, contextlib.redirect_stdout(stream):
            Console(as_json=True).conclude("pass", "x" * 1_000_000)
        assert len(received.result()) == 1_000_000


def test_an_ssh_configuration_need_not_be_utf_8(tmp_path):
    (tmp_path / "config").write_bytes(b"IdentityFile /cl\xe9\nProxyCommand false\n")
    done = railyard(tmp_path, "validate", "--nodes", "a", "--ssh-config", "config")
    assert "FAIL  node-unreachable  a" in done.stdout


def test_a_login_script_may_name_the_command():
    inbox = Inbox()
    for line in (b"railyard: Command not found.", b'railyard+{"a":', b"railyard: 1}"):
        inbox.add_line(line)
    assert (inbox.receive(0), list(inbox.output)) == ({"a": 1}, ["railyard: Command not found."])


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_fix_runs_the_collection_that_pip_installed(tmp_path, monkeypatch, is_hidden):
    for place in ("site", "galaxy")[: 1 + is_hidden]:
        (tmp_path / place / "ansible_collections/railyard/fabric").mkdir(parents=True)
    monkeypatch.setattr("sysconfig.get_path", lambda _name: str(tmp_path / "site"))
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(tmp_path / "galaxy"))
    options = parse_arguments(["validate", "--nodes", "a"])
    fix = playbook_command(invocation(options, select_nodes(options, None)), "site.yml")
    prefix = f"env ANSIBLE_COLLECTIONS_PATH={tmp_path}/site " if is_hidden else ""
    assert fix == f"{prefix}ansible-playbook -i a, -e fabric_group=all site.yml"


def test_several_logs_are_one_job(tmp_path):
    for rank, text in enumerate(["nothing\n", (JOB_LOGS / "memlock-of-the-user.log").read_text()]):
        (tmp_path / f"rank{rank}").mkdir()
        (tmp_path / f"rank{rank}/stderr.log").write_text(text)
    done = railyard(tmp_path, "explain", "rank0/stderr.log", "rank1/stderr.log")
    assert done.returncode == 1
    assert "rank1/stderr.log:82: " in done.stdout
    assert "2 of 2 files" in done.stdout
    assert railyard(tmp_path, "explain", "rank0").returncode == 3
