"""Report on a preflight or an inspection, and fail unless the verdict is pass."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._engine.driver import job_check
from ..plugin_utils._launch.report import build_report


class ActionModule(ReportingAction):
    def act(self, arguments: Arguments) -> Result:
        return self.conclude(build_report(job_check(self.store, self.play_observations())))
