"""Render or apply the Kubernetes device plugins, once for all hosts."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from ..module_utils._kubernetes.kubectl import run_kubectl
from ..module_utils._observe.commands import Output
from ..plugin_utils._cluster.layout import lay_out
from ..plugin_utils._cluster.settings import check_agreement
from ..plugin_utils._kubernetes.deploy import deploy
from ..plugin_utils._kubernetes.trouble import messages, trouble_text
from ..plugin_utils._provision.plan import Survey
from ..plugin_utils._runtime.action import ControllerAction, Result, plain
from ..plugin_utils._runtime.terminal import display, warn

_CONTROLLER = ("", "localhost")


class ActionModule(ControllerAction):
    PURPOSE = "provision"
    _requires_connection = True

    def _delegated_kubectl(self, kubeconfig: str, arguments: list[str], stdin: str) -> Output:
        request = base64.b64encode(zlib.compress(json.dumps([kubeconfig, arguments, stdin]).encode())).decode()
        result, error = self.on_delegate("_kubectl", request, expected="succeeded")
        if error is not None:
            return Output(False, error)
        return Output(bool(result["succeeded"]), zlib.decompress(base64.b64decode(result["text"])).decode())

    def _survey(self) -> Survey:
        records = self.records(plain(self.task_vars["ansible_play_batch"]))
        check_agreement({host: record.settings for host, record in records.items()})
        observations = self.observations(records)
        return Survey(
            fabrics=lay_out(observations),
            options={host: self.store.get("options", host) for host in records},
            absent=observations.left_out,
            check_mode=self._task.check_mode,
            inventory=tuple(plain(self.task_vars["groups"]["all"])),
        )

    def act(self, arguments: dict[str, Any]) -> Result:
        survey = self._survey()
        # On the controller kubectl is a child of this process, which no become keyword or variable can reach.
        local = (survey.options[self.host]["kubectl_host"] or "") in _CONTROLLER
        outcome = deploy(survey, run_kubectl if local else self._delegated_kubectl)
        for warning in outcome.warnings:
            warn(warning)
        for note in outcome.notes:
            display(note)
        if outcome.troubles:
            display(trouble_text(outcome.troubles, "WARN" if survey.check_mode else "FAIL"))
        return {
            "changed": bool(outcome.changes),
            "diff": [change.as_diff() for change in outcome.changes if self._task.diff],
            # A dry run has not loaded the drivers that the real one will.
            "failures": {} if survey.check_mode else messages(outcome.troubles),
        }
