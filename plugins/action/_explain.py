"""Diagnose a failed job from its log."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.invocation import invocation
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._explain.explain import explain

_USAGE = "Name the log, or a directory of logs: -e fabric_log=FILE"


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: Arguments) -> Result:
        path = self.input_path("fabric_log", arguments["path"], _USAGE)
        # Without -i, Ansible's sources are its default file, which may not exist.
        task_vars = self.task_vars if self.task_vars["groups"]["all"] else {}
        return self.conclude(explain([path], invocation(task_vars)))
