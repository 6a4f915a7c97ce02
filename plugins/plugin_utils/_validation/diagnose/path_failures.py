"""Sort a rail's failed paths by the lowest layer that fails, and trace them to a cause or a part."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ....module_utils._model.traffic import PathProblem, PathRequest
from ..._cluster.routing import is_port_routed
from ..._cluster.topology import Fabric, Node
from ..._common.text import grouped, unique
from ..._findings.finding import Fault, Finding, Step
from ..analysis.evidence import Edge, Evidence, switches_of
from ..analysis.inference import Verdict, infer
from . import path_causes, routes
from .path_causes import NEIGHBOUR_UNRESOLVED, PATH_MTU, RDMA_CM_FAILED, RDMA_UNREACHABLE, TCP_BLOCKED, VERBS_FAILED

_RETRIES_EXCEEDED = 12
LOWEST_FIRST = (NEIGHBOUR_UNRESOLVED, TCP_BLOCKED, PATH_MTU, RDMA_UNREACHABLE, VERBS_FAILED, RDMA_CM_FAILED)
# The faults of one layer are inferred together. A dead port shows as either of the first two, as ARP entries age.
_LAYERS = (LOWEST_FIRST[:2], LOWEST_FIRST[2:3], LOWEST_FIRST[3:])


@dataclass(frozen=True)
class FailedPath:
    node: Node
    request: PathRequest
    problem: PathProblem

    @property
    def edge(self) -> Edge:
        return self.node.name, self.request.peer

    @property
    def pair(self) -> frozenset[str]:
        return frozenset(self.edge)


@dataclass(frozen=True)
class PairFailure:
    """The paths of one pair that fail in one way."""

    fault: Fault
    paths: list[FailedPath]
    located: list[tuple[str, str, Step]]
    """The node, cause and fix, where an end's own configuration shows them."""


def _symptom(path: FailedPath) -> Fault:
    problem = path.problem
    tcp, rdma_cm, verbs = (problem.failures.get(check) for check in ("tcp", "rdma_cm", "verbs"))
    no_address = rdma_cm and (rdma_cm.event, rdma_cm.status) == ("ADDR_ERROR", -errno.ETIMEDOUT)
    if problem.neighbour_resolved is False or no_address:
        return NEIGHBOUR_UNRESOLVED
    if tcp:
        return PATH_MTU if tcp.step == "large" else TCP_BLOCKED
    # On a rail without addresses, pods set their queue pairs up over the pod network.
    if verbs and verbs.step == "out-of-band" and path.node.own_network and not path.request.address:
        return TCP_BLOCKED
    if verbs and verbs.status in (None, _RETRIES_EXCEEDED) and verbs.step in ("small", "large"):
        return PATH_MTU if verbs.step == "large" else RDMA_UNREACHABLE
    if verbs:
        return VERBS_FAILED
    silent = rdma_cm and rdma_cm.step == "connect" and rdma_cm.event in (None, "UNREACHABLE")
    return RDMA_UNREACHABLE if silent else RDMA_CM_FAILED


def _without_tcp(path: FailedPath) -> FailedPath:
    failures = {check: failure for check, failure in path.problem.failures.items() if check != "tcp"}
    return replace(path, problem=replace(path.problem, failures=failures))


def _pair_failures(fabric: Fabric, pair: frozenset[str], paths: list[FailedPath]) -> Iterator[PairFailure]:
    """Yield the pair's lowest failing layer, and its RDMA failure too if the firewall rule drops only TCP."""
    fault = min(map(_symptom, paths), key=LOWEST_FIRST.index)
    requests = [path.request for path in paths]
    located = path_causes.locate(fault, fabric, requests, pair)
    rdma = [path for path in map(_without_tcp, paths) if path.problem.failures]
    if fault == TCP_BLOCKED and located and rdma:
        same_firewall = path_causes.locate(RDMA_UNREACHABLE, fabric, requests, pair)
        located += same_firewall
        if not same_firewall and any(_symptom(path) == RDMA_UNREACHABLE for path in rdma):
            yield from _pair_failures(fabric, pair, rdma)
    yield PairFailure(fault, paths, located)


@dataclass(frozen=True)
class LayerFailures:
    """The failures of one layer that no node's configuration explains, and the parts that they point to."""

    evidence: Evidence
    failed: dict[Edge, tuple[Fault, FailedPath]]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return infer(self.evidence)


class RailFailures:
    def __init__(self, fabric: Fabric, rail: str, tested: dict[Edge, PathRequest], failed: list[FailedPath]) -> None:
        self.fabric, self.rail, self.tested = fabric, rail, tested
        self.misrouted = [path for path in failed if routes.misses_rail(path.request, path.problem)]
        # A bad route also breaks the peer's traffic, since the replies use it.
        explained = {path.pair for path in self.misrouted}
        by_pair = grouped((path.pair, path) for path in failed if path.pair not in explained)
        self.failures = [item for pair, paths in by_pair.items() for item in _pair_failures(fabric, pair, paths)]
        self.working = tested.keys() - {path.edge for path in failed}

    def _layer(self, faults: Collection[Fault], higher: Collection[Fault]) -> LayerFailures:
        own = (item for item in self.failures if item.fault in faults and not item.located)
        failed = {path.edge: (item.fault, path) for item in own for path in item.paths}
        lower = {path.edge for item in self.failures if item.fault not in higher for path in item.paths}
        # A path whose TCP connection got as far as a higher layer shows that this one works.
        further = (path for item in self.failures if item.fault in higher for path in item.paths)
        good = self.working | {path.edge for path in further if path.request.tcp_port and path.edge not in lower}
        # A module may probe addresses that belong to no node.
        nodes = unique([*self.fabric.nodes, *(target for _source, target in self.tested)])
        return LayerFailures(Evidence(nodes, good, failed.keys(), switches_of(self.fabric, self.rail)), failed)

    @cached_property
    def layers(self) -> list[LayerFailures]:
        unexplained = {item.fault for item in self.failures if not item.located}
        return [
            self._layer(faults, LOWEST_FIRST[LOWEST_FIRST.index(faults[-1]) + 1 :])
            for faults in _LAYERS
            if unexplained.intersection(faults)
        ]


def _own_failures(fabric: Fabric, path: FailedPath) -> list[FailedPath]:
    """Return the path, unless only TCP failed and the peer's replies do not keep to the rail."""
    peer = fabric.nodes.get(path.request.peer)
    if peer and is_port_routed(peer, path.request.rail) and not routes.misses_rail(path.request, path.problem):
        path = _without_tcp(path)
        return [path] if path.problem.failures else []
    return [path]


def rail_failures(fabric: Fabric, earlier: list[Finding]) -> list[RailFailures]:
    """Return the failures of each rail that has any, without those of nodes whose rail an earlier finding rules out."""
    if not any(node.path_problems for node in fabric.nodes.values()):
        return []
    ruled_out = {
        (host, item.rail) for item in earlier if item.is_error and "tcp" in item.blocked_checks for host in item.hosts
    }
    tested: dict[str, dict[Edge, PathRequest]] = defaultdict(dict)
    failed: dict[str, list[FailedPath]] = defaultdict(list)
    for node, request, problem in fabric.probed_paths():
        explained = (node.name, request.rail) in ruled_out or (request.peer, request.rail) in ruled_out
        if not (problem and explained):
            tested[request.rail][node.name, request.peer] = request
            failed[request.rail] += _own_failures(fabric, FailedPath(node, request, problem)) if problem else []
    return [RailFailures(fabric, rail, tested[rail], failed[rail]) for rail in sorted(failed) if failed[rail]]
