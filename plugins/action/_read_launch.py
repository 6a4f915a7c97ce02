"""Read the job's commands, and reject unreadable ones before any node is contacted."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result, plain
from ..plugin_utils._config.values import parse_environment
from ..plugin_utils._engine.driver import LAUNCH
from ..plugin_utils._launch.reading.fabric_launch import read_launch


class ActionModule(ControllerAction):
    def _by_host(self, name: str) -> dict[str, Any]:
        """Return each host's value of a variable, including a play variable, which `hostvars` lacks."""
        if name in self._task.get_play().vars:
            return dict.fromkeys(self.play_hosts(), plain(self._templar.template(self.task_vars[name])))
        return {host: plain(self.task_vars["hostvars"][host].get(name)) for host in self.play_hosts()}

    def act(self, arguments: Arguments) -> Result:
        given = self._by_host("fabric_job_env")
        environments = {host: parse_environment("fabric_job_env", value or {}) for host, value in given.items()}
        self.store.put(LAUNCH, "", read_launch(self._by_host("fabric_launch"), environments))
        return {}
