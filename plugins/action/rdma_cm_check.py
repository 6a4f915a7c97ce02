"""See plugins/modules/rdma_cm_check.py."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.action import Result, dropped_out
from ..plugin_utils._ansible.check import PATH_ARGUMENTS, CheckAction, outcome
from ..plugin_utils._cluster.observations import Observations
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.values import parse_addresses
from ..plugin_utils._rounds import STOP
from ..plugin_utils._validation.plan.paths import start_order, unattended_paths


class ActionModule(CheckAction):
    PURPOSE = "rdma_cm"
    ARGUMENTS = {
        **PATH_ARGUMENTS,
        "state": {**PATH_ARGUMENTS["state"], "required": False},
        "peers": {"type": "list", "elements": "str"},
    }
    OTHER_CHECKS = ("node",)

    def act(self, arguments: dict[str, Any]) -> Result:
        if (arguments["peers"] is None) == (arguments["state"] is None):
            raise SettingsError("Give either peers, to test addresses in one task, or state, to test the play's hosts.")
        return super().act(arguments) if arguments["state"] else self._dial(arguments)

    def _dial(self, arguments: dict[str, Any]) -> Result:
        peers = parse_addresses("peers", arguments["peers"])
        record = self.prepare(arguments)
        if record.problem:
            return dropped_out(record)
        alone = Observations({}, invocation=self.observations({}).invocation)
        diagnosis, findings = self.diagnose(record, alone)
        node = diagnosis.fabrics[0].nodes[self.host]
        paths = [] if findings else unattended_paths(node, peers)
        if paths:
            record = self.carry_out(record, start_order(node, self.store.token(), paths))
            record = self.take_part(record, self.FOLLOWING, alone)
            findings = self.diagnose(record, alone)[1]
        self.carry_out(record, STOP)
        if paths:
            return outcome(self.PURPOSE, "passed", f"tested {', '.join(path.peer for path in paths)}", findings)
        reason = "peers has no address of another node, or this node has no RDMA port with an address"
        return outcome(self.PURPOSE, "not_run", reason, findings)
