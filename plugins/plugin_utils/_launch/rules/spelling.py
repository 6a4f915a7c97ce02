"""Options that the launcher will refuse."""

from __future__ import annotations

from collections.abc import Iterator

from ..._findings.finding import Finding
from ..launchers.launcher import RELAUNCH, Launcher
from .faults import LAUNCHER_CONFIG


def rules(job: Launcher) -> Iterator[Finding]:
    names = (*job.GRAMMAR.valued, *job.GRAMMAR.flags)
    for process in job.processes if job.GRAMMAR.has_script else ():
        for given in job.GRAMMAR.given(process):
            misspelt = job.GRAMMAR.is_misspelt(given)
            why = "it has no such option" if misspelt else job.wrong_spelling(process, given.spelling)
            if why and given.name in names:
                meant = f"--{given.name.replace('-', job.GRAMMAR.joiner)}"
                job.corrected[process] = job.GRAMMAR.respelt(job.corrected[process], given.spelling, meant)
                summary = f"On {process.host}, {job.NAME} will refuse {given.spelling}: {why}. It takes {meant}."
                yield Finding(LAUNCHER_CONFIG, (process.host,), summary, (RELAUNCH,))
