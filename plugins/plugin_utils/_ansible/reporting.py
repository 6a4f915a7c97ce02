"""The base of the actions that end in a report."""

from __future__ import annotations

from .._engine.finish import Publisher
from .._report.files import Files, report_directory
from .._report.model import Report
from .action import ControllerAction, Result
from .terminal import display, warn


class ReportingAction(ControllerAction):
    def publisher(self) -> Publisher:
        return Publisher(report_directory(self.variables()), display, warn)

    def conclude(self, report: Report, files: Files | None = None) -> Result:
        """Publish the report, and return a result that fails the task unless the verdict is pass."""
        publisher, verdict = self.publisher(), report["verdict"]
        publisher.publish(report, files)
        path = str(publisher.report_path.absolute())
        return {"verdict": verdict, "report": path, "failed": verdict != "pass", "msg": f"The verdict is {verdict}."}
