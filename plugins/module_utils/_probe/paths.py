"""The active side of the path checks: every layer of every ordered path, in the background."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import ipaddress
from typing import Any, Callable

from .._common.batch import Batch
from .._common.codec import decode
from .._model.traffic import (
    AdvertisedAddress,
    Failure,
    PathProblem,
    PathRequest,
    PathResults,
    ProbeError,
    VerbsEndpoint,
)
from .._observe import netlink
from .._observe.names import look_up
from . import perftest, rdma_cm, tcp, verbs
from .probe import Probe
from .wire import Wire, connect

_THREADS = 64


def _attempt(probe: Callable[[], None]) -> Failure | None:
    try:
        probe()
    except ProbeError as error:
        return error.failure
    return None


class _Path:
    def __init__(self, order: PathRequest, token: str, timeout_s: float) -> None:
        self._order = order
        self._token = token
        self._timeout_s = timeout_s
        # Most applications give no source address and leave the choice to the routing table.
        self._source = order.source if order.bind_source else None
        self.source_routed = False
        self._check = (order.checks or ["tcp"])[0]

    def stuck(self) -> PathProblem:
        """What to report if `probe` has not returned by the deadline."""
        failure = Failure("stuck", "a call into the driver had not returned at the deadline")
        return PathProblem(self._order.peer, self._order.rail, {self._check: failure})

    def probe(self) -> PathProblem | None:
        order = self._order
        seen = PathProblem(order.peer, order.rail, {})
        if order.address:
            seen = self._probe_address(order.address, seen)
        if ends := order.verbs:
            self._check = "verbs"
            # On RoCE, a queue pair cannot connect without the neighbour, and finding that out blocks this process.
            doomed = seen.neighbour_resolved is False and order.roce
            failure = (
                Failure("blocked", "not tried, since the neighbour does not resolve")
                if doomed
                else _attempt(lambda: self._verbs(*ends, rail_works="tcp" not in seen.failures))
            )
            if failure:
                seen.failures["verbs"] = failure
        return seen if seen.failures or seen.covering_routes or seen.route_error else None

    def _probe_address(self, address: str, seen: PathProblem) -> PathProblem:
        order = self._order
        seen = self._route(address, self._source, seen)
        # RDMA takes its source from the GID, so a rail that is routed by source address works for NCCL.
        if self._strays(seen) and order.source and (order.verbs or order.rdma_cm_port):
            by_source = self._route(address, order.source, PathProblem(order.peer, order.rail, {}))
            if not self._strays(by_source):
                seen, self._source, self.source_routed = by_source, order.source, True
        if order.tcp_port and (failure := _attempt(functools.partial(self._tcp, address, order.tcp_port))):
            seen.failures["tcp"] = failure
        if port := order.rdma_cm_port:
            self._check = "rdma_cm"
            token = self._token if order.attended else None
            handshake = functools.partial(rdma_cm.check, address, port, timeout_s=self._timeout_s, token=token)
            if failure := _attempt(lambda: handshake(self._source)):
                seen.failures["rdma_cm"] = failure
            if failure and order.source and not self._source and self._strays(seen):
                again = _attempt(lambda: handshake(order.source))
                seen = dataclasses.replace(seen, rdma_cm_works_with_source=again is None)
        if self._strays(seen):
            target = ipaddress.ip_address(address)
            covering = (route for route in netlink.routes() if target in ipaddress.ip_network(route.destination))
            return dataclasses.replace(seen, covering_routes=tuple(covering))
        if seen.failures and seen.route and seen.route.interface:
            resolved = netlink.neighbour_resolved(seen.route.gateway or address, seen.route.interface)
            return dataclasses.replace(seen, neighbour_resolved=resolved)
        return seen

    def _route(self, address: str, source: str | None, seen: PathProblem) -> PathProblem:
        try:
            return dataclasses.replace(seen, route=netlink.route_to(address, source))
        except OSError as error:
            return dataclasses.replace(seen, route_error=error.strerror)

    def _strays(self, seen: PathProblem) -> bool:
        return seen.route is None or self._order.interface not in (None, seen.route.interface)

    def _dial(self, address: str, port: int, service: str, source: str | None = None) -> Wire:
        peer, token = self._order.peer, self._token
        return connect(address, port, source=source, peer=peer, token=token, service=service, timeout_s=self._timeout_s)

    def _tcp(self, address: str, port: int) -> None:
        with contextlib.closing(self._dial(address, port, "tcp", self._source)) as wire:
            tcp.check(wire)

    def _verbs(self, local: VerbsEndpoint, remote: VerbsEndpoint, rail_works: bool) -> None:
        errors = []
        service, check = ("perftest", perftest.check) if self._order.by_perftest else ("verbs", verbs.check)
        with verbs.OUTBOUND:
            for address, port in self._order.out_of_band:
                if rail_works or address != self._order.address:
                    try:
                        wire = self._dial(address, port, service)
                    except ProbeError as error:
                        errors.append(f"{address}: {error}")
                        continue
                    with contextlib.closing(wire):
                        return check(wire, local, remote, self._timeout_s)
        raise ProbeError("out-of-band", f"no TCP connection to set up queue pairs over ({'; '.join(errors)})")


def _answers(call: AdvertisedAddress, token: str, timeout_s: float) -> bool:
    try:
        connect(
            call.address, call.port, source=None, peer=call.peer, token=token, service="tcp", timeout_s=timeout_s
        ).close()
    except ProbeError:
        return False
    return True


class PathProbe(Probe):
    def start_paths(self, token: str, paths: list[Any], calls: list[Any], names: list[str], timeout_s: float) -> None:
        self._paths = {_Path(decode(PathRequest, path), token, timeout_s): path["rail"] for path in paths}
        addresses = [decode(AdvertisedAddress, call) for call in calls]
        self._names = tuple(names)
        self._lookups = Batch(look_up, [self._names], threads=1)
        self._calls = Batch(lambda call: _answers(call, token, timeout_s), addresses, _THREADS)
        self._probes = Batch(_Path.probe, list(self._paths), _THREADS)

    def collect_paths(self, wait_s: float) -> PathResults:
        outcomes = self._probes.results(wait_s)
        return PathResults(
            troubles=tuple(filter(None, (outcomes.get(path, path.stuck()) for path in self._paths))),
            lookups=self._lookups.results()[self._names],
            unreachable=tuple(sorted(call.address for call, answered in self._calls.results().items() if not answered)),
            source_routed=tuple(sorted({rail for path, rail in self._paths.items() if path.source_routed})),
        )
