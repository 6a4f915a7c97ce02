"""Plan the next round of a validation, a preflight or an inspection, once for all hosts."""

from __future__ import annotations

from typing import get_args

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result
from ..plugin_utils._engine.driver import Workflow, plan_next_round


class ActionModule(ControllerAction):
    ARGUMENTS = {
        "workflow": {"type": "str", "choices": get_args(Workflow), "default": "validate"},
        "after": {"type": "str"},
    }

    def act(self, arguments: Arguments) -> Result:
        planned = plan_next_round(arguments["workflow"], self.store, self.play_observations(), arguments["after"])
        return {"round": planned and planned.name, "title": planned.title if planned else "Stop the probes"}
