"""The base of actions that end in a report."""

from __future__ import annotations

from .._report.files import Files, report_directory, report_files, write_files
from .._report.report import Report
from .._report.text import report_text
from .action import ControllerAction, Result
from .terminal import display


class ReportingAction(ControllerAction):
    def publish(self, report: Report, files: Files | None = None) -> Result:
        # Printed first, so that the findings are not lost if the file cannot be written.
        display(report_text(report))
        path = report_directory(self.variables()) / "report.json"
        write_files(path.parent, files or report_files(report))
        display(f"  Report: {path}\n")
        return {"verdict": report["verdict"], "report": str(path.absolute())}
