"""Apply every rule to one job. The rules correct its commands as they go."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from ..._findings.finding import Finding
from ..launchers.byteps import BytePs
from ..launchers.deepspeed import DeepSpeed
from ..launchers.launcher import Launcher
from ..launchers.ranks import Numbered
from ..launchers.torchrun import Torchrun
from . import (
    byteps,
    byteps_paths,
    deepspeed,
    deepspeed_access,
    faults,
    hangs,
    libraries,
    limits,
    master,
    origins,
    ranks,
    rendezvous,
    spelling,
    torchrun,
)


class RuleFile(Protocol):
    def rules(self, job: Any, /) -> Iterator[Finding]: ...


# Each with the jobs that it is for. The store's address comes early, since corrections depend on where that ends up.
_RULES: tuple[tuple[RuleFile, type[Launcher]], ...] = (
    (origins, Launcher),
    (master, Launcher),
    (spelling, Launcher),
    (torchrun, Torchrun),
    (rendezvous, Torchrun),
    (deepspeed, DeepSpeed),
    (deepspeed_access, DeepSpeed),
    (ranks, Numbered),
    (byteps, BytePs),
    (libraries, Launcher),
    (limits, Launcher),
)
LAUNCH_RULES = (faults, *(file for file, _kind in _RULES), byteps_paths, hangs)


def examine(job: Launcher) -> list[Finding]:
    return [finding for file, kind in _RULES if isinstance(job, kind) for finding in file.rules(job)]


def why_it_hangs(job: Launcher) -> list[Finding]:
    findings = [*hangs.rules(job), *examine(job)]
    findings += () if any(finding.is_error for finding in findings) else hangs.last_rules(job)
    job.gaps += hangs.gaps(job)
    return findings
