"""Decide a validation's next round, once for all hosts."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._diagnose.diagnosis import Diagnosis
from ..plugin_utils._plan.orders import STOP
from ..plugin_utils._plan.rounds import ROUNDS, next_round
from ..plugin_utils._runtime.action import ControllerAction, Result


class ActionModule(ControllerAction):
    ARGUMENTS = {"after": {"type": "str"}}

    def act(self, arguments: dict[str, Any]) -> Result:
        observations = self.play_observations()
        planned = next_round(Diagnosis(observations), arguments["after"], self.store.token())
        name, orders = planned or (None, dict.fromkeys(observations.records, STOP))
        for host in observations.records:
            self.store.put("order", host, orders.get(host))
        return {"round": name, "title": ROUNDS[name].title if name else "Stop the probes"}
