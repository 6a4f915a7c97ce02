"""Send requests to a node's probe program, and keep what it reports in the node's record."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._agent.client import POLL_S, START_TIMEOUT_S
from ...module_utils._common.codec import decode, encode
from ...module_utils._model.operation import OBSERVE, STOP
from ...module_utils._model.snapshot import Snapshot
from .._cluster.observations import NodeRecord, Problem
from .._cluster.pods import PodView
from .._common.errors import SettingsError
from .._config.settings import Settings
from .._rounds import DEFAULT_TIMEOUT_S, Request, apply_response, save_as
from .._validation.checks.registry import refuse_unknown_checks
from .controller import is_abandoned, new_probe_name, submitted_limits
from .job_context import job_context, job_node
from .lease import lease_s
from .store import Key, Store
from .transport import NodeTransport, TransportError

RECORD = Key[NodeRecord]("record")
POD = Key[tuple[PodView, Problem | None]]("pod")
"""The pod in which a host's probe runs, and why it does not run if that is so."""
SLOWEST_START_S = Key[float]("slowest_start")

_GRACE_S = 25
"""How long a node may stall, or take to start Python, before it counts as lost."""


@dataclass(frozen=True)
class NodeClient:
    """A failure to reach a node is never raised. It becomes the `problem` in that node's record."""

    transport: NodeTransport
    store: Store
    hosts: int
    forks: int
    """How many hosts the run has, and how many it serves at a time."""

    def observe(
        self, host: str, settings: Settings, variables: Mapping[str, Any], *, login: bool = True, last: bool = False
    ) -> NodeRecord:
        """Start the probe program and take a snapshot. With `last`, the program exits after that."""
        refuse_unknown_checks(settings)
        srun = (
            replace(settings.srun, submitted=submitted_limits(), submitted_on=job_node())
            if settings.srun and login
            else None
        )
        settings = replace(settings, srun=srun)
        context, started = job_context(host, settings, variables, login), time.monotonic()
        if login:
            self.transport.renew_login(host)
        # Outside the job's login this may be root, which must not run a Python that the job's user can change.
        pythons = [] if not login else [settings.job_python] if settings.job_python else None
        # A runtime may first have to unpack a large image.
        timeout_s = max(DEFAULT_TIMEOUT_S, settings.timeouts.startup_s if settings.container else 0)
        request = Request(OBSERVE, {"pythons": pythons}, timeout_s, save=save_as("snapshot", Snapshot))
        record = self._new_record(host, settings)
        record = record if record.problem else self._exchange(record, request, last=last, context=context)
        return self._save(replace(record, observe_s=round(time.monotonic() - started, 2)))

    def _new_record(self, host: str, settings: Settings) -> NodeRecord:
        pod, problem = (settings.pod and self.store.get(POD, host)) or (None, None)
        if settings.pod and not pod:
            raise SettingsError("Only the role validate makes pods. Set fabric_job_context=login for this task.")
        return NodeRecord(host, settings, agent=new_probe_name(), pod=pod, problem=problem)

    def execute(self, record: NodeRecord, request: Request | None) -> NodeRecord:
        """Send the request, if there is one. A node that has dropped out is not contacted again."""
        if record.problem or not request:
            return record
        stops = request.operation == STOP
        updated = self._exchange(record, request, last=stops)
        # A probe whose lease has expired has already stopped.
        return record if updated.problem and stops else self._save(updated)

    def _save(self, record: NodeRecord) -> NodeRecord:
        self.store.put(RECORD, record.name, record)
        return record

    def _send(self, host: str, message: dict[str, Any], starts: bool = False) -> dict[str, Any]:
        return self.transport.send(host, message, POLL_S + _GRACE_S + starts * START_TIMEOUT_S)

    def _call(self, host: str, request: Request, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the node's response. A node that is still working says so every `POLL_S`, so silence means loss."""
        # The supervisor enforces the request's own timeout, and needs extra time to report that.
        limit_s, started = 3 * request.timeout_s + 30, time.monotonic()
        response = self._send(host, arguments, starts=request.operation == OBSERVE)
        while "pending" in response:
            if time.monotonic() - started > limit_s:
                raise TransportError("agent", f"the probe did not finish {request.operation.name} in {limit_s:.0f} s")
            response = self._send(host, {"name": arguments["name"], "poll": True})
        return response

    def _exchange(self, record: NodeRecord, request: Request, **details: Any) -> NodeRecord:
        slowest_start_s = self.store.get(SLOWEST_START_S)
        arguments = {
            "name": record.agent,
            "lease_s": lease_s(record.settings.timeouts, request, self.hosts, self.forks, slowest_start_s),
            "operation": encode(request.operation),
            "arguments": request.arguments,
            "timeout_s": request.timeout_s,
            "guard": request.guard,
            **details,
        }
        try:
            response = self._call(record.name, request, arguments)
        except TransportError as error:
            return replace(record, problem=Problem(error.kind, error.summary, error.cause))
        if "others" in response:
            return self._exchange(record, request, **details, abandoned=list(filter(is_abandoned, response["others"])))
        try:
            if "problem" in response:
                return replace(record, problem=decode(Problem, response["problem"]))
            return apply_response(record, request, response)
        except (ValueError, TypeError) as error:
            problem = Problem("agent", f"its response to {request.operation.name} is damaged: {error}")
            return replace(record, problem=problem)
