"""What the script around the launcher does wrong, and what of it cannot be judged."""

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
        yield f"only running the script would show {join_names(names)}; give the value in the command"
    if any(process.origin.followed for process in job.processes):
        yield "only the script's first job is checked; give a later one's command by itself"
    for process in (process for process in job.processes if process.host in job.scene.nodes):
        runtimes = {"docker", "podman"} & set(map(os.path.basename, process.wrapper))
        if runtimes and not job.scene.nodes[process.host].settings.container:
            yield "the job runs in a container, and was checked outside it; set fabric_job_context=container"


def rules(job: Launcher) -> Iterator[Finding]:
    job.gaps += unique(_gaps(job))
    first = job.processes[0]
    if first.origin.in_batch and not first.origin.by_srun and len(unique(item.host for item in job.processes)) > 1:
        summary = f"A batch script runs on its first node only, so {job.NAME} would start on no other."
        step = Step("Start it with `srun --ntasks-per-node=1 bash -c '...'`.")
        yield Finding(LAUNCHER_CONFIG, (first.host,), summary, (step,))
    if first.origin.repeated > 1:
        summary = f"srun starts {job.NAME} {first.origin.repeated} times on a node, and each starts all its ranks."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (Step("Give srun --ntasks-per-node=1."),))
