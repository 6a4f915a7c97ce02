"""Take unfit nodes out of the scheduler's service and put mended ones back, once for all hosts."""

from __future__ import annotations

from typing import Any

from ..module_utils._common.codec import decode
from ..module_utils._delegate.scheduler.serve import serve
from ..module_utils._model.scheduler import SchedulerRequest, SchedulerResponse
from ..plugin_utils._ansible.action import ControllerAction, Result, plain
from ..plugin_utils._ansible.terminal import display
from ..plugin_utils._cluster.observations import Observations
from ..plugin_utils._common.errors import SettingsError
from ..plugin_utils._config.scheduler import Hooks, parse_hooks
from ..plugin_utils._config.variables import SCHEDULER
from ..plugin_utils._engine.finish import REPORT
from ..plugin_utils._scheduler.hooks import Outcome, run_hooks
from ..plugin_utils._scheduler.names import Identity, observed_aliases
from ..plugin_utils._validation.run import diagnose


class ActionModule(ControllerAction):
    _requires_connection = True

    def _ask_delegate(self, request: SchedulerRequest) -> SchedulerResponse:
        response, error = self.on_delegate("scheduler", request)
        return decode(SchedulerResponse, response) if error is None else SchedulerResponse(error=error)

    def _identities(self, hooks: Hooks, observations: Observations) -> dict[str, Identity]:
        identities, schedulers = {}, {}
        for host in (*observations.records, *observations.left_out):
            variables, record = self.task_vars["hostvars"][host], observations.records.get(host)
            own = parse_hooks({name: plain(variables[name]) for name in SCHEDULER if name in variables})
            schedulers[own.access.scheduler] = host
            seen = observed_aliases(record.snapshot) if record and record.snapshot else ()
            fallback = variables.get("device_plugins_node_name") if hooks.access.scheduler == "kubernetes" else ""
            aliases = (host, str(plain(variables.get("ansible_host") or "")), *seen)
            identities[host] = Identity(own.node or str(plain(fallback or "")), aliases)
        if len(schedulers) > 1:
            raise SettingsError(f"{' and '.join(schedulers.values())} differ in fabric_scheduler. Make them agree.")
        return identities

    def _outcome(self, hooks: Hooks) -> Outcome:
        observations = self.play_observations()
        if not (report := self.store.get(REPORT)):
            return Outcome(error="The run has no report.")
        try:
            return run_hooks(
                hooks,
                diagnose(observations),
                report,
                self._identities(hooks, observations),
                self._ask_delegate if hooks.host else serve,
                self._task.check_mode,
            )
        except SettingsError as error:
            return Outcome(error=str(error))

    def act(self, arguments: dict[str, Any]) -> Result:
        """An error is returned, not raised: it would end the play before the blamed hosts are failed."""
        outcome = self._outcome(parse_hooks(self.variables()))
        display(outcome.text + (f"\nFAIL  scheduler\n\n  {outcome.error}\n" if outcome.error else ""))
        summary = {
            "schema_version": 1,
            "taken_out": outcome.hosts("taken_out"),
            "resumed": outcome.hosts("resumed"),
            "left_in": list(outcome.left_in),
            "check_mode": bool(self._task.check_mode),
        }
        return {
            "changed": bool(outcome.made),
            "trouble": outcome.error,
            "ansible_stats": {"data": {"railyard_scheduler": summary}, "per_host": False, "aggregate": False},
        }
