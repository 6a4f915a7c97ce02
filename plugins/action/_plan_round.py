"""Plan the next round of a validation, a preflight or an inspection, once for all hosts."""

from __future__ import annotations

import re
from typing import get_args

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result
from ..plugin_utils._engine.driver import Workflow, plan_next_round

# The summary callback gives each of these rounds a line. Their number does not grow with the cluster.
_MILESTONES = re.compile(r"start_(site_checks|paths|bandwidth|allreduce|soak)|soak_\d+")


class ActionModule(ControllerAction):
    ARGUMENTS = {
        "workflow": {"type": "str", "choices": get_args(Workflow), "default": "validate"},
        "after": {"type": "str"},
    }

    def act(self, arguments: Arguments) -> Result:
        planned = plan_next_round(arguments["workflow"], self.store, self.play_observations(), arguments["after"])
        if not planned:
            return {"round": None, "title": "Stop the probes"}
        milestone = planned.title if _MILESTONES.fullmatch(planned.name) else None
        return {"round": planned.name, "title": planned.title, "milestone": milestone}
