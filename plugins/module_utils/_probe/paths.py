"""The client side of the path checks: test every layer of every path, in the background."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import ipaddress
import threading
import time
from typing import Any, Callable, TypeVar

from .._common.batch import Batch
from .._common.codec import decode
from .._model import traffic
from .._model.snapshot import Route
from .._observe import netlink
from .._observe.names import look_up
from . import loss, perftest, rdma_cm, tcp, verbs
from .cpu_wait import cpus_are_crowded
from .probe import Probe
from .wire import Wire, attempt, connect

_THREADS = 64
_LOSS_THREADS = 16
_AT_FIRST, _STALL_S = 2, 2

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Pacer:
    """Spaces out the starts of the probes, so that the neighbour table can shed old entries meanwhile."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._lock = threading.Lock()
        self._due = 0.0

    def paced(self, function: Callable[[Item], Result]) -> Callable[[Item], Result]:
        def call(item: Item) -> Result:
            with self._lock:
                time.sleep(max(self._due - time.monotonic(), 0))
                self._due = time.monotonic() + self._interval_s
            return function(item)

        return call if self._interval_s else function


class _Throttle:
    """Runs few probes at a time, until one of them stalls for another reason than a lack of CPU.

    Many are needed at once only to wait out dead paths. On working paths they are no faster, and on busy CPUs they
    delay each other until some time out.
    """

    def __init__(self, probes: int, timeout_s: float) -> None:
        # A dead path must count as stalled before its probe gives up.
        self._stall_s = min(_STALL_S, timeout_s / 2)
        self._not_started = list(range(probes))
        self._slots = threading.Semaphore(_AT_FIRST)
        self._running: dict[int, float] = {}
        threading.Thread(target=self._lift, daemon=True).start()

    def _has_stalled(self) -> bool:
        return any(time.monotonic() - started > self._stall_s for started in self._running.copy().values())

    def _lift(self) -> None:
        while self._not_started and (not self._has_stalled() or cpus_are_crowded()):
            time.sleep(self._stall_s / 4)
        for _slot in range(_THREADS):
            self._slots.release()

    def limited(self, function: Callable[[Item], Result]) -> Callable[[Item], Result]:
        def call(item: Item) -> Result:
            with self._slots:
                self._not_started.pop()
                self._running[threading.get_ident()] = time.monotonic()
                try:
                    return function(item)
                finally:
                    del self._running[threading.get_ident()]

        return call


def _covering_routes(address: str) -> tuple[Route, ...]:
    target = ipaddress.ip_address(address)
    return tuple(route for route in netlink.routes() if target in ipaddress.ip_network(route.destination))


def _prefix_length(route: Route) -> int:
    return int(route.destination.partition("/")[2])


class _Path:
    def __init__(self, request: traffic.PathRequest, token: str, timeout_s: float) -> None:
        self._request = request
        self._token = token
        self._timeout_s = timeout_s
        # Most applications give no source address and leave the choice to the routing table.
        self._source = request.source if request.bind_source else None
        self.source_routed = False
        self.port_routed = False
        self._check = (request.checks or ["tcp"])[0]

    def _problem(self, **details: Any) -> traffic.PathProblem:
        return traffic.PathProblem(self._request.peer, self._request.rail, {}, **details)

    def stuck(self) -> traffic.PathProblem:
        """Return the problem to report if `probe` has not returned by the deadline."""
        failure = traffic.Failure("stuck", "a call into the driver had not returned at the deadline")
        return traffic.PathProblem(self._request.peer, self._request.rail, {self._check: failure})

    def probe(self) -> traffic.PathProblem | None:
        """Run the requested checks, and return the problem, if there is one."""
        request = self._request
        problem = self._probe_address(request.address) if request.address else self._problem()
        if endpoints := request.verbs:
            self._check = "verbs"
            # On RoCE, a queue pair cannot connect without the neighbour, and finding that out blocks this process.
            no_neighbour = problem.neighbour_resolved is False and request.roce
            failure = (
                traffic.Failure("blocked", "skipped, since the neighbour does not resolve")
                if no_neighbour
                else attempt(lambda: self._verbs(*endpoints, rail_works="tcp" not in problem.failures))
            )
            if failure:
                problem.failures["verbs"] = failure
        return problem if problem.failures or problem.covering_routes or problem.route_error else None

    def _probe_address(self, address: str) -> traffic.PathProblem:
        request = self._request
        problem = self._route(address, self._source)
        # RDMA takes its source from the GID, so a rail that is routed by source address works for NCCL.
        if self._leaves_rail(problem) and request.source and (request.verbs or request.rdma_cm_port):
            by_source = self._route(address, request.source)
            if not self._leaves_rail(by_source):
                problem, self._source, self.source_routed = by_source, request.source, True
            elif by_port := self._route_by_port(address, by_source.route):
                problem, self._source, self.port_routed = self._problem(route=by_port), request.source, True
        # TCP would test whichever port has the best route, at both ends.
        tcp_port = None if self.port_routed else request.tcp_port
        if tcp_port and (failure := attempt(functools.partial(self._tcp, address, tcp_port))):
            problem.failures["tcp"] = failure
        if port := request.rdma_cm_port:
            self._check = "rdma_cm"
            token = self._token if request.attended else None
            handshake = functools.partial(rdma_cm.check, address, port, timeout_s=self._timeout_s, token=token)
            if failure := attempt(lambda: handshake(self._source)):
                problem.failures["rdma_cm"] = failure
            if failure and request.source and not self._source and self._leaves_rail(problem):
                retry_failure = attempt(lambda: handshake(request.source))
                problem = dataclasses.replace(problem, rdma_cm_works_with_source=retry_failure is None)
        if self._leaves_rail(problem):
            return dataclasses.replace(problem, covering_routes=_covering_routes(address))
        if problem.failures and problem.route and problem.route.interface:
            resolved = netlink.neighbour_resolved(problem.route.gateway or address, problem.route.interface)
            return dataclasses.replace(problem, neighbour_resolved=resolved)
        return problem

    def _route(self, address: str, source: str | None) -> traffic.PathProblem:
        try:
            return self._problem(route=netlink.route_to(address, source))
        except OSError as error:
            return self._problem(route_error=error.strerror)

    def _route_by_port(self, address: str, taken: Route | None) -> Route | None:
        """Return the route that a queue pair takes, if the port has one that lost only by its metric or its order.

        A narrower route elsewhere is a mistake, and so is one that takes a subnet of the rail's own from it.
        """
        request = self._request
        try:
            bound = netlink.route_to(address, request.source, request.interface)
        except OSError:
            return None
        covering = _covering_routes(address)
        # A route with several next hops names no interface.
        own = [item for item in covering if item.table == bound.table and item.interface in (bound.interface, None)]
        best = max((_prefix_length(item) for item in covering if taken and item.table == taken.table), default=0)
        ties = any(item.kind == "unicast" and _prefix_length(item) >= best for item in own)
        return bound if ties and (bound.gateway or request.bind_source) else None

    def _leaves_rail(self, problem: traffic.PathProblem) -> bool:
        return problem.route is None or self._request.interface not in (None, problem.route.interface)

    def _connect(self, address: str, port: int, service: str, source: str | None = None) -> Wire:
        return connect(address, port, self._request.peer, self._token, self._timeout_s, service, source)

    def _tcp(self, address: str, port: int) -> None:
        with contextlib.closing(self._connect(address, port, "tcp", self._source)) as wire:
            tcp.check(wire)

    def _verbs(self, local: traffic.VerbsEndpoint, remote: traffic.VerbsEndpoint, rail_works: bool) -> None:
        errors = []
        service, check = ("perftest", perftest.check) if self._request.by_perftest else ("verbs", verbs.check)
        with verbs.OUTBOUND:
            for address, port in self._request.out_of_band:
                if rail_works or address != self._request.address:
                    try:
                        wire = self._connect(address, port, service)
                    except traffic.ProbeError as error:
                        errors.append(f"{address}: {error}")
                        continue
                    with contextlib.closing(wire):
                        return check(wire, local, remote, self._timeout_s)
        raise traffic.ProbeError(
            "out-of-band", f"no TCP connection for setting up the queue pairs ({'; '.join(errors)})"
        )


def _is_reachable(target: traffic.AdvertisedAddress, token: str, timeout_s: float) -> bool:
    return not attempt(lambda: connect(target.address, target.port, target.peer, token, timeout_s).close())


class PathProbe(Probe):
    def start_paths(
        self,
        token: str,
        paths: list[Any],
        calls: list[Any],
        names: list[str],
        losses: list[Any],
        timeout_s: float,
        interval_s: float = 0,
    ) -> None:
        paced = _Pacer(interval_s).paced
        requests = [decode(traffic.PathRequest, path) for path in paths]
        self._paths = {_Path(request, token, timeout_s): request.rail for request in requests}
        self._targets = [(path["interface"], path["address"]) for path in paths]
        addresses = [decode(traffic.AdvertisedAddress, target) for target in calls]
        self._names = tuple(names)
        self._lookups = Batch(look_up, [self._names], threads=1)
        self._reachability = Batch(paced(lambda target: _is_reachable(target, token, timeout_s)), addresses, _THREADS)
        probe = paced(_Path.probe)
        # A probe of queue pairs mostly waits, and those have a limit of their own.
        if not any(request.verbs for request in requests):
            probe = _Throttle(len(paths), timeout_s).limited(probe)
        self._probes = Batch(probe, list(self._paths), _THREADS)
        tests = [decode(traffic.LossRequest, test) for test in losses]
        measure = paced(functools.partial(loss.measure, token=token, timeout_s=timeout_s))
        self._losses = Batch(lambda test: measure(test) if self._is_measurable(test) else None, tests, _LOSS_THREADS)

    def _is_measurable(self, test: traffic.LossRequest) -> bool:
        """Wait for the path probes, whose bursts could fill a queue, and return whether they found nothing."""
        problems = filter(None, self._probes.results().values())
        if any((problem.peer, problem.rail) == (test.peer, test.rail) for problem in problems):
            return False
        return bool(test.verbs) or test.rail not in self._port_routed()

    def _port_routed(self) -> tuple[str, ...]:
        return tuple(sorted({rail for path, rail in self._paths.items() if path.port_routed}))

    def collect_paths(self, wait_s: float) -> traffic.PathResults:
        started = time.monotonic()
        outcomes, macs = self._probes.results(wait_s), netlink.neighbour_macs()
        losses = self._losses.results(started + wait_s - time.monotonic()).values()
        return traffic.PathResults(
            problems=tuple(filter(None, (outcomes.get(path, path.stuck()) for path in self._paths))),
            lookups=self._lookups.results()[self._names],
            unreachable=tuple(
                sorted(target.address for target, reachable in self._reachability.results().items() if not reachable)
            ),
            source_routed=tuple(sorted({rail for path, rail in self._paths.items() if path.source_routed})),
            neighbours={target[1]: macs[target] for target in self._targets if target in macs},
            losses=tuple(filter(None, losses)),
            port_routed=self._port_routed(),
        )
