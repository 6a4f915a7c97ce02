"""Check the job's launch on the controller alone, if it is a Kubernetes manifest."""

from __future__ import annotations

from ansible.errors import AnsibleError

from ..plugin_utils._ansible.action import Arguments, Result, plain
from ..plugin_utils._ansible.invocation import invocation, of_job
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._ansible.spelling import check_variable_names
from ..plugin_utils._launch.kubernetes.check import check_manifest, is_manifest
from ..plugin_utils._report.files import report_directory, set_aside_report


class ActionModule(ReportingAction):
    def act(self, arguments: Arguments) -> Result:
        # The host that runs this task may be none of the job's nodes, and so lack the variables of their launch.
        try:
            launch, variables = plain(self._templar.template(self.task_vars.get("fabric_launch"))), self.variables()
        except AnsibleError:
            return {"is_manifest": False}
        if not is_manifest(launch, variables):
            return {"is_manifest": False}
        check_variable_names(self._task, self.task_vars)
        set_aside_report(report_directory(variables))
        # Without -i, Ansible's sources are its default file, which may not exist.
        run = invocation(self.task_vars if self.task_vars["groups"]["all"] else {})
        report = check_manifest(launch, variables, of_job(run, True, self.play_variable("fabric_launch")))
        return {"is_manifest": True, **self.conclude(report)}
