"""Start or delete the probe pods of a validation, once for all hosts."""

from __future__ import annotations

from dataclasses import replace

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result, plain
from ..plugin_utils._config.pod import job_manifest, node_names
from ..plugin_utils._config.settings import ACCEPTANCE, parse_settings, parse_timeouts
from ..plugin_utils._sessions.probe_pods import ProbePods


class ActionModule(ControllerAction):
    ARGUMENTS = {
        "state": {"type": "str", "choices": ["started", "deleted"], "required": True},
        "timeouts": {"type": "dict", "default": {}},
        "acceptance": {"type": "bool", "default": False},
    }

    def act(self, arguments: Arguments) -> Result:
        if (earlier := ProbePods.of_run(self.store)) and (warning := earlier.close()):
            self._display.warning(warning)
        if arguments["state"] == "deleted":
            return {}
        self.require_hosts_in_step()
        variables, hostvars = self.variables(), self.task_vars["hostvars"]
        settings = parse_settings(variables, parse_timeouts(arguments["timeouts"]))
        settings = replace(settings, **(ACCEPTANCE if arguments["acceptance"] else {}))
        nodes = node_names(
            plain(self.task_vars["ansible_play_hosts"]), lambda host, name: plain(hostvars[host].get(name))
        )
        assert settings.pod
        pods = ProbePods(self.store, settings.pod.access, settings.job_python)
        pods.start(job_manifest(variables), nodes, settings, lambda _waiting: None)
        return {}
