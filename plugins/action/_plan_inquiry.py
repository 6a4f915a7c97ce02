"""Decide the next round of a preflight or an inspection, and do the controller's own part in it."""

from __future__ import annotations

from typing import Any

from ..module_utils._probe.job import LaunchSteps
from ..plugin_utils._ansible.action import Result
from ..plugin_utils._ansible.inquiry import InquiringAction
from ..plugin_utils._launch.process import CONTROLLER
from ..plugin_utils._launch.rounds import next_round
from ..plugin_utils._rounds import STOP, joined


class ActionModule(InquiringAction):
    ARGUMENTS = {"after": {"type": "str"}}

    def act(self, arguments: dict[str, Any]) -> Result:
        inquiry = self.inquiry()
        records = inquiry.scene.observations.records
        title, orders = next_round(inquiry, arguments["after"]) or (None, dict.fromkeys(records, STOP))
        if CONTROLLER not in records and (own := orders.pop(CONTROLLER, None)):
            answers = getattr(LaunchSteps(), own.arguments["step"])(**own.arguments["arguments"])
            self.store.put("controller", "", joined(self.store.get("controller", ""), answers))
        if not orders:
            return self.act({"after": title})
        self.store.put_each("order", orders)
        return {"round": title, "title": title or "Stop the probes"}
