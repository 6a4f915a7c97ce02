"""Diagnose a failed job from its log."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.invocation import invocation
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._ansible.spelling import check_variable_names
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.values import parse_path
from ..plugin_utils._explain.explain import explain
from ..plugin_utils._report.files import report_directory


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: dict[str, Any]) -> Result:
        check_variable_names(self._task, self.task_vars)
        report_directory(self.variables())
        if not arguments["path"]:
            raise SettingsError("Name the log, or a directory of logs: -e fabric_log=FILE")
        # Without -i, Ansible's sources are its default file, which may not exist.
        task_vars = self.task_vars if self.task_vars["groups"]["all"] else {}
        return self.conclude(explain(parse_path("fabric_log", arguments["path"]), invocation(task_vars)))
