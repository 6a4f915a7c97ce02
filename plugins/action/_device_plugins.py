"""Render or apply the Kubernetes device plugins, once for all hosts."""

from __future__ import annotations

from ..module_utils._common.commands import Output
from ..module_utils._delegate.kubectl import run_kubectl
from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.survey import PlanAction, show_plan
from ..plugin_utils._ansible.terminal import display
from ..plugin_utils._provision.device_plugins.deploy import deploy
from ..plugin_utils._provision.device_plugins.problems import failure_messages, format_problems

_CONTROLLER = ("", "localhost")


class ActionModule(PlanAction):
    _requires_connection = True

    def _delegated_kubectl(self, kubeconfig: str, arguments: list[str], stdin: str) -> Output:
        response, error = self.on_delegate("kubectl", [kubeconfig, arguments, stdin])
        return Output(*response) if error is None else Output(False, error)

    def act(self, arguments: Arguments) -> Result:
        survey = self.survey()
        # On the controller kubectl is a child of this process, which no become keyword or variable can reach.
        local = (survey.options[self.host]["kubectl_host"] or "") in _CONTROLLER
        outcome = deploy(survey, run_kubectl if local else self._delegated_kubectl)
        show_plan("device_plugins", outcome)
        if outcome.problems:
            display(format_problems(outcome.problems, "WARN" if survey.check_mode else "FAIL"))
        return {
            "changed": bool(outcome.changes),
            "diff": [change.diff for change in outcome.changes if self._task.diff],
            # A dry run has not loaded the drivers that the real one will.
            "failures": {} if survey.check_mode else failure_messages(outcome.problems),
        }
