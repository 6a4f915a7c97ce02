"""Diagnose saved observations again, with this release's rules."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._ansible.spelling import check_variable_names
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.values import parse_path
from ..plugin_utils._report.files import report_directory
from ..plugin_utils._report.replay import replay


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: dict[str, Any]) -> Result:
        check_variable_names(self._task, self.task_vars)
        report_directory(self.variables())
        if not arguments["path"]:
            raise SettingsError("Name the saved observations: -e fabric_observations=reports/observations.json")
        return self.conclude(*replay(parse_path("fabric_observations", arguments["path"])))
