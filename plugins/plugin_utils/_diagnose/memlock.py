"""Locked memory, and where its limit comes from."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils._model.snapshot import Line
from ...module_utils._observe.rdma import TRIAL_BYTES
from .._cluster.layout import Fabric, Node
from .finding import Finding, Provision, Step, on_node, unique

_ENOUGH_BYTES = 1 << 30


def _size(size_bytes: int) -> str:
    return f"{size_bytes >> 20} MiB" if size_bytes and size_bytes % (1 << 20) == 0 else f"{size_bytes >> 10} KiB"


def _precedence(node: Node, domain: str) -> int | None:
    """In pam_limits a user's own line beats a group's, which beats `*`. None if the line is for someone else."""
    job = node.job
    if domain == job.user:
        return 2
    if uids := re.fullmatch(r"(\d*):(\d*)", domain):
        low = int(uids[1] or uids[2] or 0)
        return 2 if low <= job.uid <= int(uids[2] or job.uid) else None
    if job.uid == 0 and node.host.os_family == "debian":
        return None
    if domain.startswith("@"):
        return 1 if domain[1:] in job.groups else None
    return 0 if domain == "*" else None


def _deciding_line(node: Node, kind: str) -> Line | None:
    best: tuple[int, Line | None] = (-1, None)
    for line in node.host.limit_lines:
        domain, line_kind, item, _value = line.text.split()
        precedence = _precedence(node, domain)
        if item.lower() == "memlock" and line_kind in (kind, "-") and precedence is not None and precedence >= best[0]:
            best = (precedence, line)
    return best[1]


def _is_low(kibibytes: str) -> bool:
    return kibibytes.isdigit() and int(kibibytes) << 10 < _ENOUGH_BYTES


def _causes(node: Node) -> Iterator[tuple[str, Step | Provision]]:
    """Each thing that holds the limit down, with the step that lifts it."""
    for line in node.job.login_lines:
        if (call := re.search(r"-\w*l (\d+)", line.text)) and _is_low(call[1]):
            edit = f"{line.number}s/{call[0]}/{call[0].removesuffix(call[1])}hard/"
            yield f"{line} runs: {line.text}", on_node(node.name, "Lift the limit there.", "sed", "-i", edit, line.path)
    deciding = [_deciding_line(node, kind) for kind in ("soft", "hard")]
    for line in unique(filter(None, deciding)):
        if _is_low(line.text.split()[3]):
            edit = rf"{line.number}s/(memlock\s+)[0-9]+/\1unlimited/I"
            yield (
                f"{line} says: {line.text}",
                on_node(node.name, "Lift the limit there.", "sed", "-Ei", edit, line.path),
            )
    if not all(deciding):
        step = Provision("Give logins and services unlimited locked memory.", "memlock")
        yield f"No line of /etc/security/limits.conf or limits.d on {node.name} raises it.", step


def _finding(node: Node) -> Finding | None:
    job, limit = node.job, node.job.memlock_bytes.soft
    devices = [place.port.device for place in node.rails.values() if place.port]
    refused = [name for name in devices if name in job.rdma.trials and job.rdma.trials[name].failed_step == "register"]
    exempt = job.uid == 0 and node.settings.job_user and not refused
    if not devices or limit is None or limit >= _ENOUGH_BYTES or exempt:
        return None
    evidence = []
    if refused:
        error = job.rdma.trials[refused[0]].error
        evidence.append(f"Registering {_size(TRIAL_BYTES)} with {refused[0]} on {node.name} fails: {error}.")
        if (as_root := node.host.trials.get(refused[0])) and not as_root.failed_step:
            evidence.append("Root can register it, so a test run as root will not show this.")
    causes = list(_causes(node)) or [
        (
            f"The limits files of {node.name} allow more, but its logins do not get it.",
            Step("See that /etc/pam.d/sshd and su use pam_limits.so, and that no container caps the hard limit."),
        )
    ]
    return Finding(
        "memlock-low",
        (node.name,),
        f"On {node.name}, {job.user} may lock only {_size(limit)} of memory, and RDMA jobs pin gigabytes.",
        tuple(step for _cause, step in causes),
        (*evidence, *(cause for cause, _step in causes)),
        blocks=("rdma_cm", "verbs", "allreduce") if refused or limit < 8 << 20 else None,
    )


def rules(fabric: Fabric) -> Iterator[Finding]:
    if fabric.rdma:
        yield from filter(None, map(_finding, fabric.nodes.values()))
