"""The variable `fabric_job_srun_options`, and the options that validation adds to it."""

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
class Srun:
    """The other options are left out: they may hold secrets, and this is saved."""

    propagate: str | None = None
    """The limits that `--propagate` names, in place of slurm.conf's."""
    submitted: dict[str, Limit] = field(default_factory=dict)
    """The controller's memlock and nofile."""


def _options(value: Any) -> list[str]:
    words = parse_command_options(_NAME, value or [], "no `srun` or command")
    for word in filter(_REFUSED.fullmatch, words):
        raise SettingsError(
            f"{_NAME} cannot have {redact(word)}: validation places one task on each node, and reads its output."
        )
    return words


def parse_srun(value: Any) -> Srun:
    given = [word for word in _options(value) if word.partition("=")[0] == "--propagate"]
    return Srun(given[-1].partition("=")[2] or "ALL" if given else None)


def srun_options(value: Any, allocation: str | None) -> list[str]:
    """Of two like options srun takes the later, so the user's beat the defaults."""
    given = _options(value)
    if allocation:
        place = [f"--jobid={allocation}", "--overlap"]
    else:
        place = [_TIME_LIMIT, *([] if {"-s", "--oversubscribe"} & set(given) else ["--exclusive"])]
    return [*_DEFAULTS, *place, *given, *_ONE_TASK]
