"""Decide a validation's next round, once for all hosts."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import ControllerAction, Result
from ..plugin_utils._rounds import STOP
from ..plugin_utils._validation.diagnose.diagnosis import Diagnosis
from ..plugin_utils._validation.plan.rounds import ROUNDS, next_round, round_ahead


class ActionModule(ControllerAction):
    ARGUMENTS = {"after": {"type": "str"}}

    def act(self, arguments: dict[str, Any]) -> Result:
        name = self._take_round_ahead(arguments["after"]) or self._plan(arguments["after"])
        return {"round": name, "title": ROUNDS[name].title if name else "Stop the probes"}

    def _plan(self, after: str | None) -> str | None:
        observations, token = self.play_observations(), self.store.token()
        diagnosis = Diagnosis(observations)
        name, orders = next_round(diagnosis, after, token) or (None, dict.fromkeys(observations.records, STOP))
        self.store.put_each("order", orders)
        self.store.put("slowest_start", "", max(record.observe_s for record in observations.records.values()))
        ahead = round_ahead(diagnosis, name, orders, token) if name else None
        self.store.put("ahead", "", ahead and (name, len(self.task_vars["ansible_play_hosts"]), *ahead))
        return name

    def _take_round_ahead(self, after: str | None) -> str | None:
        """That saves reading every record. A node that drops out or becomes busy takes the round away."""
        started, hosts, name, orders = self.store.get("ahead", "") or (None, 0, None, {})
        if (started, hosts) != (after, len(self.task_vars["ansible_play_hosts"])):
            return None
        self.store.put_each("order", orders)
        return name
