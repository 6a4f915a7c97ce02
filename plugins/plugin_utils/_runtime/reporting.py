"""The base of actions that end in a report."""

from __future__ import annotations

from ansible.utils.display import Display

from .._report.files import report_folder, write_report
from .._report.report import Report
from .._report.text import report_text
from .action import ControllerAction, Result


class ReportingAction(ControllerAction):
    def publish(self, report: Report) -> Result:
        # Printed first, so that the findings are not lost if the file cannot be written.
        Display().display(report_text(report))
        path = write_report(report_folder(self.variables()), report)
        Display().display(f"  Report: {path}\n")
        return {"verdict": report["verdict"], "report": str(path.absolute())}
