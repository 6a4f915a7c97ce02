"""End a run: print the report, write its files, and update the history."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

from .._cluster.observations import Observations
from .._common.version import VERSION
from .._history.store import HistoryStore
from .._report.files import Files, observation_files, report_files, write_files
from .._report.model import Report
from .._report.report import build_report
from .._report.summary import summarise
from .._report.text import report_text
from .._validation.run import diagnose
from .store import Key, Store

REPORT = Key[Report]("report")
FAILURES = Key[dict[str, str]]("failures")
"""The failure message of each host that must fail."""


@dataclass(frozen=True)
class Publisher:
    """Prints a report and writes its files."""

    directory: Path
    display: Callable[[str], None]
    warn: Callable[[str], None]
    brief: bool = False
    """A pass with no findings must fit on one screen."""

    @property
    def report_path(self) -> Path:
        return self.directory / "report.json"

    def publish(self, report: Report, files: Files | None = None, history: HistoryStore | None = None) -> None:
        """Write the report's files, archive them if there is a history, and print the report even if that fails."""
        files, places = files or report_files(report), []
        try:
            try:
                write_files(self.directory, files)
                places.append(f"Report: {self.directory / 'report.html'}, and report.json beside it.")
            finally:
                if history and (location := history.archive(report, files)):
                    places.append(f"Archived: {location}")
        finally:
            for warning in history.warnings if history else ():
                self.warn(warning)
            self.display(report_text(report, " ".join(places), self.brief))


def finish_validation(
    observations: Observations, store: Store, publisher: Publisher, history: HistoryStore | None
) -> dict[str, object]:
    """Diagnose the run, publish its report, and return the summary of it."""
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    observations = replace(observations, finished_at=now, version=VERSION)
    report = (history.report if history else build_report)(diagnose(observations))
    files = report_files(report) | observation_files(observations)
    store.put(REPORT, "", report)
    publisher.publish(report, files, history)
    return summarise(report, "trouble" if history.warnings else "ok") if history else summarise(report)
