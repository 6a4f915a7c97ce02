"""Where a job's resource limit comes from, and how to raise it there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....module_utils._model.snapshot import Line
from ..._cluster.topology import Node
from ..._common.text import unique
from ..._contexts.runtime import ContainerRuntime
from ..._findings.finding import Provision, Step
from . import containers, pod_settings, slurm_limits
from .edits import edit_line


class Resource(NamedTuple):
    """A resource limit. `enough` and `raised` are in the units of limits.conf and ulimit."""

    item: str
    ulimit_flag: str
    enough: int
    raised: str


def _precedence(node: Node, domain: str) -> int | None:
    """Return a limits.conf line's precedence, or None if it is for another user.

    In pam_limits a user's own line beats a group's, which beats `*`.
    """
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


def _deciding_line(node: Node, item: str, kind: str) -> Line | None:
    best: tuple[int, Line | None] = (-1, None)
    for line in node.host.limit_lines:
        domain, line_kind, line_item, _value = line.text.split()
        precedence = _precedence(node, domain)
        if line_item.lower() == item and line_kind in (kind, "-") and precedence is not None and precedence >= best[0]:
            best = (precedence, line)
    return best[1]


def _causes(node: Node, resource: Resource) -> Iterator[tuple[str, Step | Provision]]:
    def is_low(value: str) -> bool:
        return value.isdigit() and int(value) < resource.enough

    text = "Raise the limit on that line."
    for line in node.job.login_lines:
        if (call := re.search(rf"(-\w*{resource.ulimit_flag})\s+(\d+)", line.text)) and is_low(call[2]):
            edit = rf"s/{call[1]}\s+{call[2]}/{call[1]} hard/"
            yield f"{line} runs: {line.text}", edit_line(node, text, line, edit)
    deciding = [_deciding_line(node, resource.item, kind) for kind in ("soft", "hard")]
    for line in unique(filter(None, deciding)):
        if is_low(line.text.split()[3]):
            edit = rf"s/({resource.item}\s+)[0-9]+/\1{resource.raised}/I"
            yield f"{line} says: {line.text}", edit_line(node, text, line, edit)
    if not all(deciding):
        step = Provision("Raise the limits of logins and services.", "memlock")
        yield f"No line of /etc/security/limits.conf or limits.d on {node.name} raises it.", step


def _of_caller(node: Node, resource: Resource) -> list[tuple[str, Step | Provision]]:
    """Return the causes of a low limit in the job's Slurm step or login."""
    if node.slurm and (srun := node.settings.srun):
        found = slurm_limits.causes(node, node.slurm, srun, resource.item, resource.ulimit_flag, resource.enough)
        otherwise = f"Neither the controller nor slurmd on {node.name} has a limit this low."
        advice = "Look for it in Slurm's plugins and task prolog, and in limits.conf if slurm.conf has UsePAM."
    else:
        found = _causes(node, resource)
        otherwise = f"The limits files of {node.name} allow more, but they are not applied to its logins."
        advice = "Check that /etc/pam.d/sshd and su use pam_limits.so, and that no container caps the hard limit."
    return list(found) or [(otherwise, Step(advice))]


def _in_container(
    node: Node, container: ContainerRuntime, resource: Resource
) -> Iterator[tuple[str, Step | Provision]]:
    value, caller = "-1" if resource.raised == "unlimited" else resource.raised, node.on_host
    if not (step := container.limit(resource.item, value)):
        yield from _of_caller(replace(node, job=caller), resource)
        return
    cause = f"The container on {node.name} gets the limit from its runtime."
    if resource.item == "memlock":
        cause += " IPC_LOCK does not lift it in a rootless container, or under Docker for a user other than root."
    yield cause, step
    hard = caller.memlock_bytes.hard if resource.item == "memlock" else caller.open_files.hard
    if hard is not None and (value == "-1" or hard < int(value)) and container.is_capped_by_caller(caller.uid):
        yield from _causes(replace(node, job=caller), resource)


def explain_limit(node: Node, resource: Resource) -> tuple[tuple[str, ...], tuple[Step | Provision, ...]]:
    """Return each cause of the low limit, and the steps that raise it."""
    if pod := containers.pod_of(node):
        causes = list(pod_settings.limit_causes(node, pod, resource.item))
    elif container := containers.runtime_of(node):
        causes = list(_in_container(node, container, resource))
    else:
        causes = _of_caller(node, resource)
    return unique(cause for cause, _step in causes), tuple(step for _cause, step in causes)
