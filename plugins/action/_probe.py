"""Carry out a node's order for the current round, or stop its probe program."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._plan.orders import STOP
from ..plugin_utils._runtime.action import NodeAction, Result


class ActionModule(NodeAction):
    ARGUMENTS = {"stop": {"type": "bool", "default": False}}

    def act(self, arguments: dict[str, Any]) -> Result:
        order = STOP if arguments["stop"] else self.store.get("order", self.host)
        self.carry_out(self.store.get("record", self.host), order, last=arguments["stop"])
        return {}
