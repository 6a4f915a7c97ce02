"""See plugins/modules/rdma_cm_check.py."""

from __future__ import annotations

from ..plugin_utils._ansible.action import Arguments, Result, dropped_out
from ..plugin_utils._ansible.check import PATH_ARGUMENTS, CheckAction
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.values import parse_addresses
from ..plugin_utils._engine.single_check import CheckSteps


class ActionModule(CheckAction):
    PURPOSE = "rdma_cm"
    ARGUMENTS = {
        **PATH_ARGUMENTS,
        "state": {**PATH_ARGUMENTS["state"], "required": False},
        "peers": {"type": "list", "elements": "str"},
    }
    STEPS = CheckSteps(("node",))

    def act(self, arguments: Arguments) -> Result:
        if (arguments["peers"] is None) == (arguments["state"] is None):
            raise SettingsError("Give either peers, to test addresses in one task, or state, to test the play's hosts.")
        if arguments["state"]:
            return super().act(arguments)
        peers = parse_addresses("peers", arguments["peers"])
        record = self.observe_for_check(arguments)
        return dropped_out(record) if record.problem else self.task_result(self.check.probe_addresses(record, peers))
