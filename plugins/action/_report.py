"""Report on a validation, once for all hosts."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._config.history import parse_history_config
from ..plugin_utils._engine.delegate import open_history
from ..plugin_utils._engine.finish import FAILURES, REPORT, finish_validation
from ..plugin_utils._report.text import failure_lines


class ActionModule(ReportingAction):
    """The task is delegated to `fabric_history_host`, and connects only if that is set."""

    _requires_connection = True

    def act(self, arguments: Arguments) -> Result:
        history = None
        if config := parse_history_config(self.variables()):
            history = open_history(config, self.on_delegate, self._task.check_mode)
        try:
            summary = finish_validation(self.play_observations(), self.store, self.publisher(), history)
        finally:
            if report := self.store.get(REPORT):
                self.store.put(FAILURES, "", failure_lines(report))
        return {"summary": summary, "ansible_facts": {"fabric_result": summary}}
