"""Carry out a node's order for the current round."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import NodeAction, Result


class ActionModule(NodeAction):
    def act(self, arguments: dict[str, Any]) -> Result:
        self.carry_out(self.store.get("record", self.host), self.store.get("order", self.host))
        return {}
