"""Diagnose saved observations again, with this release's rules."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result
from ..plugin_utils._ansible.reporting import ReportingAction
from ..plugin_utils._report.replay import replay

_USAGE = "Name the saved observations: -e fabric_observations=reports/observations.json"


class ActionModule(ReportingAction):
    ARGUMENTS = {"path": {"type": "str", "required": True}}

    def act(self, arguments: Arguments) -> Result:
        path = self.input_path("fabric_observations", arguments["path"], _USAGE)
        return self.conclude(*replay(path, self.variables().get("fabric_strict")))
