"""Report on a preflight or an inspection, and fail unless the verdict is pass."""

from __future__ import annotations

from dataclasses import replace

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.invocation import of_job
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._engine.driver import LAUNCH, job_check
from ..plugin_utils._launch.report import build_report


class ActionModule(ReportingAction):
    def act(self, arguments: Arguments) -> Result:
        observations = self.play_observations()
        invocation = of_job(
            observations.invocation, self.store.get(LAUNCH) is not None, self.play_variable("fabric_launch")
        )
        return self.conclude(build_report(job_check(self.store, replace(observations, invocation=invocation))))
