"""Report on the job, and fail unless all is well."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.inquiry import InquiringAction
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._launch.report import build_report


class ActionModule(InquiringAction, ReportingAction):
    def act(self, arguments: dict[str, Any]) -> Result:
        report = build_report(self.inquiry())
        result = self.publish(report)
        return {**result, "failed": report["verdict"] != "pass", "msg": f"The verdict is {report['verdict']}."}
