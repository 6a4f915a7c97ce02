"""Fail this host if the report blames it, or could not test it."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import ControllerAction, Result
from ..plugin_utils._engine.finish import FAILURES


class ActionModule(ControllerAction):
    def act(self, arguments: dict[str, Any]) -> Result:
        reason = (self.store.get(FAILURES) or {}).get(self.host)
        return {"failed": True, "msg": reason} if reason else {}
