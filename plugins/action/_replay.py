"""Diagnose saved observations again, with this release's rules."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._cluster.saved import load
from ..plugin_utils._cluster.values import SettingsError, parse_path
from ..plugin_utils._cluster.variables import with_defaults
from ..plugin_utils._diagnose.diagnosis import Diagnosis
from ..plugin_utils._report.report import build_report
from ..plugin_utils._runtime.action import Result
from ..plugin_utils._runtime.reporting import ReportingAction
from ..plugin_utils._runtime.spelling import check_names


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: dict[str, Any]) -> Result:
        check_names(self._task, self.task_vars)
        parse_path("fabric_report_dir", with_defaults(self.variables())["fabric_report_dir"])
        if not arguments["path"]:
            raise SettingsError("Name the saved observations: -e fabric_observations=reports/observations.json")
        path = parse_path("fabric_observations", arguments["path"])
        observations = load(path)
        try:
            report = build_report(Diagnosis(observations))
        except (LookupError, ValueError) as error:
            raise SettingsError(f"{path} contradicts itself, or has a value that no node gives: {error!r}.") from None
        result = self.publish({**report, "replayed": True})
        return {**result, "failed": report["verdict"] != "pass", "msg": f"The verdict is {report['verdict']}."}
