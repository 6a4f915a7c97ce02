"""Inspect a job inside its own pods, from the controller."""

from __future__ import annotations

from dataclasses import replace

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.invocation import invocation
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._config.printable import assignment, playbook
from ..plugin_utils._pods.job_pods import find_pods
from ..plugin_utils._report.files import set_aside_report
from ..plugin_utils._sessions.job_pods import inspect_pods


class ActionModule(ReportingAction):
    ARGUMENTS = {"selector": {"type": "str", "required": True}}

    def act(self, arguments: Arguments) -> Result:
        variables = self.checked_variables()
        set_aside_report(self.publisher().directory)
        job = find_pods("fabric_pods", arguments["selector"], variables)
        # Without -i, Ansible's sources are its default file, which may not exist.
        run = invocation(self.task_vars if self.task_vars["groups"]["all"] else {})
        repeat = (*run.command, playbook("inspect"), "-e", assignment("fabric_pods", job.selector))
        return self.conclude(inspect_pods(job, variables, replace(run, repeat=repeat), run))
