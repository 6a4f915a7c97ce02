"""What slurmctld knows of a job: its nodes, its owner, and the GPUs that it has on each node."""

from __future__ import annotations

import functools
import re
import socket
from collections import Counter
from dataclasses import dataclass

from ...module_utils._common.commands import run
from ...module_utils._observe.slurm import read_configuration
from .._common.errors import SettingsError
from .._config.hostfile import expand_node_list

_TIMEOUT_S = 120
_GRES = re.compile(r"([\w-]+)(?::[^:(),]+)??(?::(\d+)\(|\(CNT:(\d+))")
# These are parts of a GPU, and a step cannot ask for both them and whole GPUs.
_SHARES = ("mps", "shard")

configuration = functools.cache(read_configuration)
"""Return slurmctld's settings. They are read once, for all nodes."""


@functools.cache
def slurmctld_address() -> str:
    """Return the address of the primary slurmctld, or "" if it is unknown. Its setting is `NAME` or `NAME(ADDRESS)`."""
    host = configuration().get("SlurmctldHost[0]", "").strip().rstrip(")").rpartition("(")[2]
    try:
        return str(socket.getaddrinfo(host, None)[0][4][0]) if host else ""
    except (OSError, UnicodeError):
        return ""


@dataclass(frozen=True)
class SlurmJob:
    id: str
    """The job's own number, which a task of an array and a component of a heterogeneous job have too."""
    state: str
    user: str
    uid: int
    nodes: tuple[str, ...]
    excluded: tuple[str, ...]
    required: tuple[str, ...]
    """The nodes that it asked for with `--nodelist`."""
    gres: dict[str, str]
    """For each node on which it has GPUs, the `--gres` that gives a step all of them."""
    component_of: str | None = None
    """The heterogeneous job that it is part of."""


def _gres(allocated: str) -> str:
    """Turn `gpu:a100:2(IDX:0-1),nic(CNT:4)` into `gpu:2,nic:4`. A step may name a type only if its job did."""
    counts: Counter[str] = Counter()
    for name, count, plain_count in _GRES.findall(allocated):
        counts[name] += int(count or plain_count)
    wanted = (f"{name}:{count}" for name, count in counts.items() if count and name not in _SHARES)
    return ",".join(wanted) if counts["gpu"] else ""


def parse_job(record: str) -> SlurmJob:
    """Parse a job of `scontrol --details show job`. Only the starts of lines count, as some values are free text."""

    def value(pattern: str) -> str:
        found = re.search(rf"^ *{pattern}", record, re.MULTILINE)
        return "" if not found or found[1] == "(null)" else found[1]

    def nodes(pattern: str) -> tuple[str, ...]:
        return tuple(expand_node_list(text)) if (text := value(pattern)) else ()

    details = re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S+)", record, re.MULTILINE)
    return SlurmJob(
        id=value(r"JobId=(\d+)"),
        state=value(r"JobState=(\w+)"),
        user=value(r"UserId=([^\s(]*)"),
        uid=int(value(r"UserId=\S*\((\d+)\)") or -1),
        nodes=nodes(r"NodeList=(\S+)"),
        excluded=nodes(r"ReqNodeList=\S* ExcNodeList=(\S+)"),
        required=nodes(r"ReqNodeList=(\S+)"),
        gres={node: gres for names, text in details if (gres := _gres(text)) for node in expand_node_list(names)},
        component_of=value(r"JobId=\d+ HetJobId=(\d+)") or None,
    )


def read_job(job: str) -> SlurmJob:
    """Ask slurmctld for one job. The number of an array or of a heterogeneous job lists its other parts too."""
    output = run(["scontrol", "--details", "show", "job", job], _TIMEOUT_S)
    records = re.split(r"\n(?=JobId=\d)", output.text) if output.ok else []
    own = [record for record in records if re.match(rf"JobId={job if job.isdecimal() else '[0-9]+'} ", record)]
    if len(own) != 1:
        why = "it has several parts" if records[1:] else " ".join(output.text.split())[:300].rstrip(".")
        raise SettingsError(f"scontrol does not show the job {job}: {why or 'it printed nothing'}.")
    return parse_job(own[0])
