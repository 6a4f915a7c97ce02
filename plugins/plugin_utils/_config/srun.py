"""Parse the variable `fabric_job_srun_options`, and add the options that validation needs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._common.redaction import redact
from ...module_utils._model.snapshot import Limit
from .._common.errors import SettingsError
from .values import parse_command_options

_NAME = "fabric_job_srun_options"
_ONE_TASK = ("--nodes=1", "--ntasks=1")
_DEFAULTS = ("--job-name=railyard", "--mpi=none", "--cpu-bind=none", "--immediate=10")
_TIME_LIMIT = "--time=30"
_IN_JOB = ("--overlap", "--whole", "--export=ALL")
_TASK_PER_NODE = ("--ntasks-per-node=1", "--label", "--input=all", "--kill-on-bad-exit=0", "--no-kill", "--wait=0")
_GPU_OPTION = re.compile(r"-G.*|--(gres|gpus(-per-\w+)?|tres-per-task)(=.*)?")
# srun reads about ninety variables as options, and sbatch and salloc set many of them to the shape of the job's own
# tasks. These are the ones that say how to reach Slurm, or that prepare a task's surroundings.
_SLURM_VARIABLE = re.compile(r"(SLURM|SLURMD|SRUN)_.*")
_KEPT_VARIABLE = re.compile(
    r"SLURM_(CONF|CONF_SERVER|JWT|SACK_\w+|WORKING_CLUSTER|CLUSTER_NAME|NETWORK|TASK_(PRO|EPI)LOG|SPANK_\w+)"
)
# The probe is one task on one node, and talks over its plain stdin and stdout.
_REFUSED = re.compile(
    r"-[NnwoeiluM].*|--(nodes|ntasks[\w-]*|nodelist|jobid|clusters|pty|label|unbuffered|output|error|input)(=.*)?"
)


@dataclass(frozen=True)
class SrunConfig:
    """The limits of an srun job. Other options are omitted, because they may contain secrets and settings are saved."""

    propagate: str | None = None
    """The limits that `--propagate` names, which override slurm.conf."""
    submitted: dict[str, Limit] = field(default_factory=dict)
    """The controller's memlock and nofile limits."""
    submitted_on: str | None = None
    """Slurm's name for the node on which the controller runs as part of a job, as in a batch script."""


def step_options(value: Any) -> list[str]:
    """Return the user's options for srun."""
    options = parse_command_options(_NAME, value or [], "no `srun` or command")
    for option in filter(_REFUSED.fullmatch, options):
        raise SettingsError(
            f"{_NAME} cannot have {redact(option)}: validation runs one task per node and reads its output."
        )
    return options


def parse_srun(value: Any) -> SrunConfig:
    given = [option for option in step_options(value) if option.partition("=")[0] == "--propagate"]
    return SrunConfig(given[-1].partition("=")[2] or "ALL" if given else None)


def srun_options(value: Any, allocation: str | None) -> list[str]:
    """Return all options for srun. The last of a repeated option wins, so the user's override the defaults."""
    given = step_options(value)
    if allocation:
        allocation_options = [f"--jobid={allocation}", "--overlap"]
    else:
        allocation_options = [_TIME_LIMIT, *([] if {"-s", "--oversubscribe"} & set(given) else ["--exclusive"])]
    return [*_DEFAULTS, *allocation_options, *given, *_ONE_TASK]


def whole_job_options(given: Sequence[str], gpus: Sequence[str], wait_s: float) -> list[str]:
    """Return srun's options for a task on each node that has all of the job's CPUs and memory there.

    `gpus` are the options that give it the job's GPUs, which yield to any of the user's own.
    """
    gpus = () if any(map(_GPU_OPTION.fullmatch, given)) else gpus
    return [*_DEFAULTS, f"--immediate={max(wait_s, 2):.0f}", *_IN_JOB, *gpus, *given, *_TASK_PER_NODE]


def step_environment(environment: Mapping[str, str], job: str) -> dict[str, str]:
    """Return the variables for srun, without those that would give the step the shape of the job's own tasks."""
    kept = (name for name in environment if not _SLURM_VARIABLE.fullmatch(name) or _KEPT_VARIABLE.fullmatch(name))
    return {**{name: environment[name] for name in kept}, "SLURM_JOB_ID": job}
