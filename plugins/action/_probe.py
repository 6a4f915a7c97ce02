"""Send a node its request for the current round."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, NodeAction, Result
from ..plugin_utils._engine.driver import execute_round


class ActionModule(NodeAction):
    def act(self, arguments: Arguments) -> Result:
        execute_round(self.client, self.host)
        return {}
