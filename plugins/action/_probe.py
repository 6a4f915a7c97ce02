"""Send a node its request for the current round."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import NodeAction, Result
from ..plugin_utils._engine.driver import execute_round


class ActionModule(NodeAction):
    def act(self, arguments: dict[str, Any]) -> Result:
        execute_round(self.client, self.host)
        return {}
