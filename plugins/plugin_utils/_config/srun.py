"""Parse the variable `fabric_job_srun_options`, and add the options that validation needs."""

from __future__ import annotations

import re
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
