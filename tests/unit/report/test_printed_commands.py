"""The commands that fixes and next steps print. tests/nodes/test_advice.py runs them on nodes."""

import json
import shlex
import subprocess

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.hosts_file import NodeNames, edit, other_nodes
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.invocation import (
    invocation as playbook_invocation,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.invocation import invocation
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.nodes import select_nodes
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.parser import parse_arguments
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.variables import parse_extra_vars
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster import commands
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import (
    Invocation,
    NodeRecord,
    Observations,
    Problem,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.printable import assignment
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import parse_settings
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.transport import TransportError
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.run import diagnose

from tests.support.ansible import ansible

MANY = [f"gpu{number:04}" for number in range(1, 1025)]


@pytest.fixture(autouse=True)
def outside_a_job(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr("sys.argv", ["railyard"])


def of(*argv):
    options = parse_arguments(list(argv))
    return invocation(options, select_nodes(options, None))


def finding(run, kind, message, hosts):
    problem = Problem(kind, TransportError(kind, message).summary)
    records = {host: NodeRecord(host, parse_settings({}), problem=problem) for host in hosts}
    (found,) = build_report(diagnose(Observations(records, invocation=run)))["findings"]
    return found


@pytest.mark.parametrize(
    "line",
    [
        "validate --nodes 'gpu[1-4]' --ssh-config 'my config' --load none --depth full -e @site.yml -e fabric_gpus=8",
        'validate --nodes b,a -e \'fabric_job_srun_options="-p a"\' -e \'{"fabric_networks": ["192.0.2.0/24"]}\'',
        "inspect --nodes 'gpu[3,1]'",
        "preflight --nodes a,b train.sh",
        "preflight --nodes a,b --then-run -- torchrun 'my train.py'",
    ],
)
def test_a_command_without_secrets_is_repeated_as_it_was(line):
    assert commands.repeat_command(of(*shlex.split(line))) == f"railyard {line}"


@pytest.mark.parametrize(
    ("variable", "comment"),
    [
        ('{"fabric_job_env": {"PLAIN": "hush"}}', "  # also set fabric_job_env, as before"),
        ("fabric_job_srun_options=--export=PLAIN=hush", "  # also set fabric_job_srun_options, as before"),
        ("fabric_topology=https://user:hush@example.org/plan", "  # also set fabric_topology, as before"),
        ("ansible_password=hush fabric_history_new_baseline=true", ""),
    ],
)
def test_a_variable_that_may_be_secret_is_named_and_not_printed(variable, comment):
    run = of("validate", "--nodes", "a,b", "-e", variable)
    assert commands.repeat_command(run) == f"railyard validate --nodes a,b{comment}"
    assert "hush" not in repr(run)


def test_a_job_is_not_started_with_a_placeholder_for_its_secret():
    run = of("preflight", "--nodes", "a,b", "--then-run", "--", "torchrun", "train.py", "--api-key", "hush")
    assert commands.repeat_command(run) == "railyard preflight --nodes a,b -- torchrun train.py --api-key HIDDEN"


@pytest.mark.parametrize("value", ["a b", "it's", 'a "b"', "a\\b", "a\nb", "a=b", "", ["x"], 3, {"a": None}])
def test_an_assignment_is_read_as_its_value(value):
    assert parse_extra_vars(assignment("name", value)) == {"name": value}


def test_provisioning_1024_nodes_takes_a_short_command_that_selects_them(monkeypatch):
    run, blamed = of("validate", "--nodes", ",".join(MANY)), MANY[1:]
    consent = commands.consent(run, "memlock_restart_on", blamed)
    line = commands.playbook_command(run, run.site, "-e", consent, hosts=blamed)
    assert max(len(line), len(commands.repeat_command(run))) < 300
    environment, _program, *options = shlex.split(line)
    monkeypatch.setenv(*environment.split("="))
    options.remove(run.site)
    output = ansible("ansible", *options, "-m", "debug", "-a", "var=memlock_restart_on", "all[0]")
    assert json.loads(output.partition("=>")[2])["memlock_restart_on"] == blamed


def test_1024_unknown_host_keys_have_one_short_fix_that_reaches_each_node_once():
    hosts = [*MANY[:500], *MANY[502:], "login", "x1", "x3"]
    run = of("validate", "--nodes", ",".join(hosts))
    (step,) = finding(run, "connection", "Host key verification failed.", hosts)["fix"]
    assert len(step["command"]) < 200
    words = subprocess.check_output(["sh", "-c", step["command"].partition(" | ")[0]], text=True)
    assert words.split() == hosts
    (step,) = finding(Invocation(), "connection", "Host key verification failed.", hosts)["fix"]
    assert step["command"] == "ansible --ssh-extra-args=-oStrictHostKeyChecking=accept-new -m ping fabric"


@pytest.mark.parametrize("count", [1, 1024])
@pytest.mark.parametrize("warning", ["REMOTE HOST IDENTIFICATION HAS CHANGED!", "REVOKED HOST KEY DETECTED!"])
def test_no_command_trusts_a_changed_key(warning, count):
    message = f"WARNING: {warning}\nHost key verification failed."
    (step,) = finding(Invocation(), "connection", message, MANY[:count])["fix"]
    assert "command" not in step
    assert "Ask the administrator" in step["text"]


def test_the_cause_is_found_after_a_long_banner():
    message = "Use of this system is monitored.\n" * 100 + "me@a: Permission denied (publickey)."
    assert finding(Invocation(), "connection", message, ["a"])["summary"].startswith("a accepts none of the ssh keys")


@pytest.mark.parametrize(
    "message",
    [
        "the session ended: no Python 3.8 or later was found (tried python3)",
        "No start of json char found /usr/bin/python3 is older than Python 3.8. Set ansible_python_interpreter",
    ],
)
def test_what_each_front_end_says_of_python_3_6(message):
    assert finding(Invocation(), "python", message, ["a"])["fix"][0]["text"].startswith("Install python3 on a ")


@pytest.mark.parametrize("text", ['{"fabric_gpus":null,"fabric_group":"a:!b"}', "{fabric_gpus: , fabric_group: a:!b}"])
def test_a_playbooks_variables_keep_their_types_beside_an_exclamation_mark(monkeypatch, text):
    monkeypatch.setattr("ansible.context.CLIARGS", {"extra_vars": [text]})
    assert playbook_invocation({}).command[1:] == ("-e", '{"fabric_gpus": null}', "-e", "fabric_group=a:!b")


def test_a_silent_ssh_is_asked_for_its_reason():
    message = 'Data could not be sent to remote host "a". Make sure this host can be reached over ssh: '
    found = finding(Invocation(), "connection", message, ["a"])
    assert "LogLevel below INFO" in found["summary"]
    assert found["fix"][0]["command"] == "ansible --ssh-extra-args=-oLogLevel=INFO -m ping a"


def test_a_node_that_slurm_names_otherwise_is_not_kept_as_another():
    def names(node, hostname, address):
        return NodeNames(node, (hostname,), address, (address,), {}, True)

    text = edit("", [names("node1", "a", "192.0.2.1"), names("node2", "b", "192.0.2.2")], (), lambda _names: {})
    assert other_nodes(text, [names("gpu1", "a", "192.0.2.1")]) == {"node2"}
