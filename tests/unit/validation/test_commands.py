"""Names stay text in printed commands. The odd names are synthetic, and the commands are parsed, never run."""

import json
import random
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode, encode
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import DeviceNode, Line
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations, Problem
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.saved import load
from ansible_collections.railyard.fabric.plugins.plugin_utils._report.text import report_text

from tests.faults.table import HARDWARE_CASES, LIVE_CASES
from tests.support.runs import blamed
from tests.support.synthetic import change, cluster, probed, report_of
from tests.support.synthetic_launch import preflight
from tests.support.synthetic_running import inspect, running

PIECES = (*" '\"`;&|<>()#*?!~\\\n\t\x1b\u00e9", "$(id)", "$HOME", "${x}", "[a-z]", "{{ 1 }}")
NAMES = re.compile(r"\b(?:eth\d|ens\d|eno1|ib\d|bond0|node\d|gpu\d|mlx5_\d|rxe\d|trainer)\b")
TAME = ("Q9", "Z9")

_PIECE = re.compile(r"""'([^']*)'|"(')"|\$'((?:[^'\\]|\\x[0-9a-f]{2})*)'|([\w@%+=:,./-])""", re.ASCII)
_TOKEN = re.compile(rf"(?:(&&|\||>>?)|((?:{_PIECE.pattern})+))(?: |\Z)", re.ASCII)


def leaves(value, path=""):
    if not isinstance(value, (dict, list)):
        return [f"{path}={value}"]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [text for key, item in items for text in leaves(item, f"{path}/{key}")]


def split_command(command):
    """Split as a shell does, with operators in tuples. Anything that a shell would expand fails the test."""
    words, at = [], 0
    while at < len(command):
        token = _TOKEN.match(command, at)
        assert token, f"not plain words at {command[at:]!r}"
        pieces = (
            plain + quote + escaped.encode().decode("unicode_escape").encode("latin-1").decode() + bare
            for plain, quote, escaped, bare in _PIECE.findall(token[2] or "")
        )
        words.append((token[1],) if token[1] else "".join(pieces))
        at = token.end()
    if words[0] == "ansible-playbook" and words[-1].startswith("{"):
        words[-1:] = [item for items in json.loads(words[-1]).values() for item in items]
    if "railyard.fabric.pod_patch" in words:
        # The module's arguments are JSON, in which a template's braces are escaped.
        words[-1:] = [text.replace("{{ '{{' }}", "{{") for text in leaves(json.loads(words[-1]))]
    if words[:3] == ["su", "-l", "-c"]:
        words[3:4] = [("(",), *split_command(words[3]), (")",)]
    return words


def commands(report):
    return [step["command"] for finding in report["findings"] for step in finding["fix"] if "command" in step]


def odd_text(seed, without=""):
    """What to put before and after a name: a hyphen, and every piece in some order."""
    pieces = [piece for piece in PIECES if piece not in without]
    random.Random(seed).shuffle(pieces)
    return "-" + "".join(pieces[:10]), "".join(pieces[10:]) + "z"


def renamed(value, before, after, key=None):
    """JSON data with text around the names of nodes, interfaces, devices, users, files and variables."""
    # A line of limits.conf has four fields, and so no room for an odd name.
    if key == "limit_lines":
        return [{**line, "path": renamed(line["path"], before, after, "path")} for line in value]
    if isinstance(value, dict):
        return {renamed(name, before, after): renamed(item, before, after, name) for name, item in value.items()}
    if isinstance(value, list):
        return [renamed(item, before, after, key) for item in value]
    if not isinstance(value, str):
        return value
    value = NAMES.sub(lambda name: before + name[0] + after, value)
    if key in ("path", "conf_path", "python", "image") and not value.startswith("/dev/"):
        directory, slash, name = value.rpartition("/")
        return directory + slash + before + name + after
    return value


def with_names(records, before, after):
    data = json.loads(json.dumps(Observations(records), default=encode))
    return decode(Observations, renamed(data, before, after)).records


def without_separators(words):
    return [word for word in words if word != "--"]


def assert_same_arguments(report_for, odd):
    """Assert that odd names give the same arguments as plain ones, and are never where an option could be."""
    tame, wild = report_for(*TAME), report_for(*odd)
    assert list(blamed(wild)) == list(blamed(tame))
    expected = [
        [word.replace(TAME[0], odd[0]).replace(TAME[1], odd[1]) if isinstance(word, str) else word for word in words]
        for words in map(split_command, commands(tame))
        if words[0] != "nft" or '"lo"' in words
    ]
    found = list(map(split_command, commands(wild)))
    assert list(map(without_separators, found)) == list(map(without_separators, expected))
    for words in (words for words in found if words[0] != "ansible-playbook"):
        leading = {before for before, word in pairwise(words) if isinstance(word, str) and word.startswith(odd[0])}
        assert leading <= {"--", "dev", "-u", "-C", ("(",)}
    return wild


def lost(kind, **variables):
    return change(cluster(2, **variables), "gpu2.problem", Problem(kind, "no such image"))


def with_setting(path, text="NCCL_SOCKET_IFNAME=eth9"):
    return change(cluster(2), "gpu2.snapshot.job.nccl_conf", (Line(path, 3, text),))


def with_login_line(path):
    records = change(cluster(2), "gpu2.snapshot.job.memlock_bytes.soft", 65536)
    return change(records, "gpu2.snapshot.job.login_lines", (Line(path, 3, "ulimit -S -l 64"),))


def cannot_import():
    return change(probed(cluster(2)), "gpu2.ranks.0", lambda rank: replace(rank, outcome="failed", phase="gpu"))


CLUSTERS = {
    **{case.name: lambda case=case: load(case.recording).records for case in LIVE_CASES if case.expect},
    **{case.name: case.records for case in HARDWARE_CASES if case.expect},
    "cannot-import": cannot_import,
    "lost": lambda: lost("connection"),
    "no-login": lambda: lost("context", fabric_job_user="trainer"),
    "no-image": lambda: lost(
        "container",
        fabric_job_user="trainer",
        fabric_job_context="container",
        fabric_job_container={"runtime": "docker", "image": "torch"},
    ),
    "ulimit-in-a-profile": lambda: with_login_line("/home/trainer/.profile"),
}


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_fix_keeps_its_arguments(name):
    records = CLUSTERS[name]()
    report = assert_same_arguments(lambda *text: report_of(with_names(records, *text)), odd_text(name))
    text = report_text(report)
    assert [command for command in commands(report) if command not in text] == []


@pytest.mark.parametrize("seed", range(5))
def test_a_variables_name_does_not_reach_sed(seed):
    before, after = odd_text(seed)
    name = f"{before}/;e id;{after} NCCL_DEBUG /&"
    (command,) = commands(report_of(with_setting("/etc/nccl.conf", f"{name}={after}")))
    assert split_command(command)[3:] == ["-e", r"3s/\bNCCL_DEBUG\b/OFF_&/", "/etc/nccl.conf"]


def test_slurms_setting_does_not_reach_sed():
    records = CLUSTERS["slurmd-started-with-low-memlock"]()
    records = change(records, "*.snapshot.slurm.propagation", "PropagateResourceLimits=MEMLOCK,STACK/;w /x")
    scripts = [words[4] for words in map(split_command, commands(report_of(records))) if words[0] == "sed"]
    assert {script.split("/", 2)[2] for script in scripts} == {"PropagateResourceLimits=STACK,W,X/I"}


@pytest.mark.parametrize("odd", ["site;flush ruleset", "two words", "-f"])
@pytest.mark.parametrize("name", ["site", "in"])
def test_no_nft_command_is_given_for_a_name_that_nft_would_parse(name, odd):
    records = CLUSTERS["firewall-admits-known-connections-by-map"]()
    assert split_command(commands(report_of(records))[0])[:6] == ["nft", "insert", "rule", "inet", "site", "in"]
    text = json.dumps(records["gpu2"].firewall.objects).replace(f': "{name}", "', f': "{odd}", "')
    report = report_of(change(records, "gpu2.firewall.objects", tuple(json.loads(text))))
    assert (blamed(report), commands(report)) == ({"tcp-blocked": "gpu2"}, [])
    assert odd in report["findings"][0]["fix"][0]["text"]


@pytest.mark.parametrize("records_with", [with_setting, with_login_line])
@pytest.mark.parametrize("path", ["/home/trainer/.bashrc", "/etc/../home/trainer/file", "/etc/profile"])
def test_root_edits_no_file_that_the_jobs_user_may_replace(records_with, path):
    words = split_command(commands(report_of(records_with(path)))[0])
    assert words[: words.index("sed")] == ([] if path == "/etc/profile" else ["runuser", "-u", "trainer", "--"])
    assert words[-1] == path


def test_no_command_is_given_for_a_file_whose_directory_is_not_known():
    step = report_of(with_setting("--expression=e id"))["findings"][0]["fix"][0]
    assert "command" not in step
    assert "edit --expression=e id:3" in step["text"]


def test_root_opens_only_device_files():
    file = DeviceNode("/etc/shadow", 0o600, "Permission denied")
    report = report_of(change(cluster(2), "gpu2.snapshot.job.rdma.device_nodes.uverbs0", file))
    assert (blamed(report), commands(report)) == ({"rdma-device-access": "gpu2"}, [])


def single_quoted(text):
    return "'" + text.replace("'", "'\\''") + "'"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "launch",
    [
        "NCCL_SOCKET_IFNAME=eth9 torchrun --nnodes 2 --node_rank $SLURM_NODEID --master_addr gpu1 {word}.py {word}",
        "NCCL_SOCKET_IFNAME=eth9 FI_X={word} deepspeed -H hostfile ./{word}.py",
        "deepspeed -H absent ./{word}.py",
    ],
)
def test_a_corrected_launch_keeps_its_arguments(launch, seed, tmp_path):
    def report_for(before, after):
        (directory := tmp_path / f"{before}job{after}").mkdir()
        (directory / "hostfile").write_text("gpu1 slots=2\ngpu2 slots=2\n")
        (directory / ".deepspeed_env").write_text("\n")
        label = f"{before}ens0{after}"
        records = change(cluster(2), "*.snapshot.job.network.addresses.2.label", label)
        line = launch.format(word=single_quoted(f"x{before}{after}"))
        return preflight(records, f"cd {single_quoted(str(directory))}; {line}")

    assert commands(assert_same_arguments(report_for, odd_text(seed)))


def torchrun(word):
    argv = ("python", "/bin/torchrun", "--nnodes", "2", "--master_addr", "gpu1", "train.py", word)
    return {name: [running(7, argv, {"NCCL_X": word}, directory=f"/{word}", user="other")] for name in ("gpu1", "gpu2")}


@pytest.mark.parametrize("seed", range(5))
def test_a_running_job_is_started_again_by_its_own_user_with_its_own_arguments(seed):
    report = assert_same_arguments(
        lambda before, after: inspect(cluster(2), torchrun(f"x{before}{after}")), odd_text(seed)
    )
    assert [step["user"] for step in report["findings"][0]["fix"] if "command" in step] == ["other", "other"]


def test_a_running_jobs_argument_cannot_pass_for_shell_text():
    report = inspect(cluster(2), torchrun(f"\ue000{b'$(id)'.hex()}\ue001"))
    assert (report["verdict"], commands(report)) == ("incomplete", [])
