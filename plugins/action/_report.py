"""Diagnose, compare with the history, print the findings and write the run's files, once for all hosts."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from ..module_utils._delegate.history import serve
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._ansible.terminal import display, warn
from ..plugin_utils._config.history import parse_history_config
from ..plugin_utils._history.store import HistoryStore, Message
from ..plugin_utils._report.files import Files, observation_files, report_files
from ..plugin_utils._report.report import Report, build_report
from ..plugin_utils._report.summary import summarise
from ..plugin_utils._report.text import failure_lines
from ..plugin_utils._validation.diagnose.diagnosis import Diagnosis


class ActionModule(ReportingAction):
    """The task is delegated to `fabric_history_host`, and connects only if that is set."""

    _requires_connection = True

    def _ask_delegate(self, request: Message) -> Message:
        response, error = self.on_delegate("history", request)
        return dict(response) if error is None else {"error": error}

    def _deliver(self, report: Report, files: Files) -> Result:
        self.store.put("failures", "", failure_lines(report))
        self.store.put("report", "", report)
        return self.publish(report, files)

    def act(self, arguments: dict[str, Any]) -> Result:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        observations = replace(self.play_observations(), finished_at=now)
        saved = observation_files(observations)
        if not (keeping := parse_history_config(self.variables())):
            report = build_report(Diagnosis(observations))
            return {**self._deliver(report, report_files(report) | saved), "summary": summarise(report)}
        keeper = HistoryStore(keeping, self._ask_delegate if keeping.host else serve, self._task.check_mode)
        report = keeper.report(Diagnosis(observations))
        files = report_files(report) | saved
        try:
            result = self._deliver(report, files)
        finally:
            if kept := keeper.keep(report, files):
                display(f"  Kept: {kept}\n")
            for warning in keeper.warnings:
                warn(warning)
        return {**result, "summary": summarise(report, "trouble" if keeper.warnings else "ok")}
