"""Mistakes in the script around the launcher, and the parts of it that cannot be checked."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ....module_utils._observe.environment import is_nccl_variable
from ..._common.text import join_names, unique
from ..._findings.finding import Finding, Step
from ..launchers.launcher import Launcher
from ..words import is_known
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT


def _gaps(job: Launcher) -> Iterator[str]:
    variables = (item for process in job.processes for item in process.environment.items())
    if names := unique(name for name, value in variables if is_nccl_variable(name) and not is_known(value)):
        yield f"{join_names(names)} cannot be known without running the script; give the value in the command"
    if any(process.origin.has_later_job for process in job.processes):
        yield "only the script's first job is checked; to check a later one, give its command alone"
    for process in (process for process in job.processes if process.host in job.cluster.nodes):
        runtimes = {"docker", "podman"} & set(map(os.path.basename, process.wrapper))
        if runtimes and not job.cluster.nodes[process.host].settings.container:
            yield "the job runs in a container, but was checked outside it; set fabric_job_context=container"


def rules(job: Launcher) -> Iterator[Finding]:
    job.gaps += unique(_gaps(job))
    first = job.processes[0]
    if first.origin.in_batch and not first.origin.by_srun and len(unique(item.host for item in job.processes)) > 1:
        summary = f"A batch script runs only on its first node, so {job.NAME} would not start on the others."
        step = Step("Start it with `srun --ntasks-per-node=1 bash -c '...'`.")
        yield Finding(LAUNCHER_CONFIG, (first.host,), summary, (step,))
    if first.origin.copies > 1:
        summary = f"srun starts {job.NAME} {first.origin.copies} times on a node, and each starts all its ranks."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (Step("Give srun --ntasks-per-node=1."),))
