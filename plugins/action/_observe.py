"""Start a node's probe program for a validation, and take its snapshot."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._cluster.settings import SettingsError
from ..plugin_utils._runtime.action import NodeAction, Result


class ActionModule(NodeAction):
    ARGUMENTS = {name: {"type": "raw"} for name in ("path_timeout", "startup_timeout", "allreduce_timeout", "lease")}

    def act(self, arguments: dict[str, Any]) -> Result:
        if not (strategy := str(self._task.get_play().strategy)).endswith("linear"):
            raise SettingsError(f"Validation keeps its nodes in step, so it needs the linear strategy, not {strategy}.")
        self.observe(arguments)
        return {}
