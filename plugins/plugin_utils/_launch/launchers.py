"""Every launcher, and the findings about one job."""

from __future__ import annotations

from .._diagnose.finding import Finding
from . import hangs, libraries, limits, master, origins
from .byteps import BytePs
from .deepspeed import DeepSpeed
from .launcher import Launcher
from .ranks import Fairseq, FromEnvironment
from .torchrun import Torchrun

LAUNCHERS: dict[str, type[Launcher]] = {
    kind.NAME: kind for kind in (Torchrun, DeepSpeed, Fairseq, BytePs, FromEnvironment)
}


def examine(job: Launcher) -> list[Finding]:
    """The store's address comes first, since a launcher's own corrections depend on where that ends up."""
    roster = job.roster
    hosted = not (job.miscounted and roster and all(0 not in numbers for numbers in roster.places.values()))
    own = [*origins.rules(job), *(master.rules(job) if hosted else ()), *job.findings()]
    return [*own, *libraries.rules(job), *limits.rules(job)]


def why_it_hangs(job: Launcher) -> list[Finding]:
    findings = [*hangs.rules(job), *examine(job)]
    findings += () if any(finding.is_error for finding in findings) else hangs.last_rules(job)
    job.gaps += hangs.gaps(job)
    return findings
