"""Diagnose saved observations again, with this release's rules."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._cluster.values import SettingsError, parse_path
from ..plugin_utils._report.files import report_folder
from ..plugin_utils._report.replay import replay
from ..plugin_utils._runtime.action import Result
from ..plugin_utils._runtime.reporting import ReportingAction
from ..plugin_utils._runtime.spelling import check_names


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: dict[str, Any]) -> Result:
        check_names(self._task, self.task_vars)
        report_folder(self.variables())
        if not arguments["path"]:
            raise SettingsError("Name the saved observations: -e fabric_observations=reports/observations.json")
        report, files = replay(parse_path("fabric_observations", arguments["path"]))
        result = self.publish(report, files)
        return {**result, "failed": report["verdict"] != "pass", "msg": f"The verdict is {report['verdict']}."}
