"""Drain or cordon unfit nodes and return repaired ones to service, once for all hosts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result, plain
from ..plugin_utils._ansible.terminal import display, is_brief
from ..plugin_utils._config.scheduler import SchedulerConfig, parse_scheduler_config
from ..plugin_utils._engine.delegate import update_scheduler
from ..plugin_utils._engine.finish import REPORT
from ..plugin_utils._scheduler.hooks import HookResult


class ActionModule(ControllerAction):
    _requires_connection = True

    def _host_variables(self, host: str, names: Iterable[str]) -> dict[str, Any]:
        variables = self.task_vars["hostvars"][host]
        return {name: plain(variables[name]) for name in names if name in variables}

    def _run_hooks(self, hooks: SchedulerConfig) -> HookResult:
        if not (report := self.store.get(REPORT)):
            return HookResult(error="The run has no report.")
        observations, dry_run = self.play_observations(), self._task.check_mode
        return update_scheduler(hooks, observations, report, self._host_variables, self.on_delegate, dry_run)

    def act(self, arguments: Arguments) -> Result:
        """Run the hooks. An error is returned, since raising it would end the play before the blamed hosts fail."""
        result = self._run_hooks(parse_scheduler_config(self.variables()))
        text = result.text + (f"\nFAIL  scheduler\n\n  {result.error}\n" if result.error else "")
        display("\n".join(filter(None, text.split("\n"))) if is_brief() else text)
        summary = result.summary(bool(self._task.check_mode))
        return {
            "changed": bool(result.made),
            "trouble": result.error,
            "ansible_stats": {"data": {"railyard_scheduler": summary}, "per_host": False, "aggregate": False},
        }
