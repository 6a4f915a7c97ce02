"""Locked memory, against what the job will pin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.snapshot import Limit
from ..._findings.finding import Finding, Provision, Severity, Step
from ..._validation.diagnose.limit_sources import Resource, explain_limit
from ..._validation.diagnose.resources import MEMLOCK_LOW, size
from ..launchers.launcher import RELAUNCH, Launcher
from ..process import Process

_NCCL_BYTES = 1 << 30


def _memlock_of(job: Launcher, process: Process) -> Limit:
    """The running process's, or the login's after the command's own `ulimit -l`."""
    if process.pid:
        return job.scene.running(process.host)[process.pid].memlock_bytes
    limit = job.scene.nodes[process.host].job.memlock_bytes
    for words in process.setup:
        if words[0] == "ulimit" and words[2:] and words[-2].endswith("l"):
            asked = int(words[-1]) << 10 if words[-1].isdigit() else limit.hard if words[-1] == "hard" else None
            allowed = limit.hard is None or (asked is not None and asked <= limit.hard)
            limit = replace(limit, soft=asked) if allowed else limit
    return limit


def too_little(
    job: Launcher, process: Process, needed: int, why: str, severity: Severity = "error"
) -> Iterator[Finding]:
    node, limit = job.scene.nodes[process.host], _memlock_of(job, process)
    if limit.soft is None or limit.soft >= needed or (node.job.may_lock and node.settings.job_user):
        return
    evidence: tuple[str, ...] = ()
    fix: tuple[Step | Provision, ...] = (RELAUNCH,)
    if process in job.corrected and (limit.hard is None or limit.hard >= needed):
        old = job.corrected[process]
        others = (words for words in old.setup if not (words[0] == "ulimit" and words[-2].endswith("l")))
        raised = ("ulimit", "-l", "unlimited" if limit.hard is None else str(limit.hard >> 10))
        job.corrected[process] = replace(old, setup=(*others, raised))
    else:
        evidence, steps = explain_limit(node, Resource("memlock", "l", max(needed, _NCCL_BYTES) >> 10, "unlimited"))
        fix = tuple(replace(step, for_admin=True) if isinstance(step, Step) else step for step in steps)
    summary = f"On {process.host}, the job may lock only {size(limit.soft)} of memory, and {why}."
    yield Finding(MEMLOCK_LOW, (process.host,), summary, fix, evidence, severity)


def rules(job: Launcher) -> Iterator[Finding]:
    for process, variables in job.members.items() if job.hosts[1:] and job.USES_TORCH else ():
        ports = job.scene.nodes[process.host].job.rdma.ports
        if (
            job.gpus(process)
            and any(port.state == "ACTIVE" for port in ports)
            and variables.get("NCCL_IB_DISABLE") != "1"
        ):
            yield from too_little(job, process, _NCCL_BYTES, "NCCL pins gigabytes for RDMA")
