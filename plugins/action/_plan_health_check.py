"""Split a saved validation into the references of the play's nodes, once for all hosts."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result
from ..plugin_utils._ansible.survey import show_plan, store_plan
from ..plugin_utils._config.scheduler import share_of
from ..plugin_utils._config.values import parse_path
from ..plugin_utils._health.plan import plan_health_checks
from ..plugin_utils._provision.variables import parse_variable


class ActionModule(ControllerAction):
    PURPOSE = "provision"
    ARGUMENTS = {"reference": {"type": "str", "required": True}, "max_out": {"type": "raw", "required": True}}

    def act(self, arguments: Arguments) -> Result:
        hosts, path = self.play_hosts(), parse_path("health_check_reference", arguments["reference"])
        max_out = parse_variable("health_check_max_out", arguments["max_out"])
        size = len({*hosts, *self.group_members()})
        plan = plan_health_checks(path, hosts, max(share_of(max_out, size), int(max_out.endswith("%"))))
        show_plan("health_check", plan)
        return {"id": store_plan(plan)}
