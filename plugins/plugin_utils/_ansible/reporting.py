"""The base of the actions that end in a report."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._common.errors import SettingsError
from .._config.values import parse_path
from .._engine.finish import Publisher
from .._report.files import Files, report_directory
from .._report.model import Report
from .action import ControllerAction, Result
from .spelling import check_variable_names
from .terminal import display_report, is_brief, warn


class ReportingAction(ControllerAction):
    def publisher(self) -> Publisher:
        return Publisher(report_directory(self.variables()), display_report, warn, is_brief())

    def checked_variables(self) -> dict[str, Any]:
        """Return the variables, after the checks that other playbooks make along with the inventory's."""
        check_variable_names(self._task, self.task_vars)
        report_directory(variables := self.variables())
        return variables

    def input_path(self, variable: str, value: str, if_empty: str) -> Path:
        """Return the path to report on."""
        self.checked_variables()
        if not value:
            raise SettingsError(if_empty)
        return parse_path(variable, value)

    def conclude(self, report: Report, files: Files | None = None) -> Result:
        """Publish the report, and return a result that fails the task unless the verdict is pass."""
        publisher, verdict = self.publisher(), report["verdict"]
        publisher.publish(report, files)
        result = {"verdict": verdict, "report": str(publisher.report_path.absolute()), "reported": True}
        return {**result, "failed": verdict != "pass", "msg": f"The verdict is {verdict}."}
