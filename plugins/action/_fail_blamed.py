"""Fail this host if the report blames it, or could not test it."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, ControllerAction, Result
from ..plugin_utils._engine.finish import FAILURES


class ActionModule(ControllerAction):
    def act(self, arguments: Arguments) -> Result:
        reason = (self.store.get(FAILURES) or {}).get(self.host)
        return {"failed": True, "msg": reason, "reported": True} if reason else {}
