"""Diagnose a failed job from its log."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.invocation import invocation
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._explain.explain import explain
from ..plugin_utils._explain.pods import explain_pods
from ..plugin_utils._pods.job_pods import find_pods

_USAGE = "Name the log, or a directory of logs: -e fabric_log=FILE. For a job's pods, give -e fabric_pods=SELECTOR."


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}, "selector": {"type": "str"}}

    def act(self, arguments: Arguments) -> Result:
        if (selector := arguments["selector"]) is not None:
            if arguments["path"]:
                raise SettingsError("Give either fabric_log or fabric_pods.")
            variables = self.checked_variables()
            return self.conclude(explain_pods(find_pods("fabric_pods", selector, variables), invocation({})))
        path = self.input_path("fabric_log", arguments["path"], _USAGE)
        # Without -i, Ansible's sources are its default file, which may not exist.
        task_vars = self.task_vars if self.task_vars["groups"]["all"] else {}
        return self.conclude(explain([path], invocation(task_vars)))
