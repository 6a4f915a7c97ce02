"""Failed paths, traced to the lowest layer that fails and to the node that the failures have in common."""

from __future__ import annotations

import errno
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ....module_utils._model.traffic import PathProblem, PathRequest
from ..._cluster.topology import Fabric, Node
from ..._common.text import grouped, join_names, unique
from ..._findings.finding import Fault, Finding, Step
from . import path_causes, routes
from .blame import Pair, blame
from .gids import GID_INVALID
from .path_causes import NEIGHBOUR_UNRESOLVED, PATH_MTU, RDMA_CM_FAILED, RDMA_UNREACHABLE, TCP_BLOCKED, VERBS_FAILED
from .ports import PKEY_MISMATCH

_RETRIES_EXCEEDED = 12
_LOWEST_LAYER_FIRST = (NEIGHBOUR_UNRESOLVED, TCP_BLOCKED, PATH_MTU, RDMA_UNREACHABLE, VERBS_FAILED, RDMA_CM_FAILED)
_ALSO_POSSIBLE = {RDMA_UNREACHABLE: (PKEY_MISMATCH.code, GID_INVALID.code)}


@dataclass(frozen=True)
class _Path:
    node: Node
    request: PathRequest
    problem: PathProblem

    @property
    def pair(self) -> Pair:
        return frozenset((self.node.name, self.request.peer))


@dataclass(frozen=True)
class _Failure:
    fault: Fault
    pair: Pair
    paths: list[_Path]
    located: list[tuple[str, str, Step]]


@dataclass
class _PathGroup:
    """The paths of one rail that one cause explains."""

    paths: list[_Path] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    fix: list[Step] = field(default_factory=list)
    summary: str = ""


def _symptom(problem: PathProblem) -> Fault:
    tcp, rdma_cm, verbs = (problem.failures.get(check) for check in ("tcp", "rdma_cm", "verbs"))
    no_address = rdma_cm and (rdma_cm.event, rdma_cm.status) == ("ADDR_ERROR", -errno.ETIMEDOUT)
    if problem.neighbour_resolved is False or no_address:
        return NEIGHBOUR_UNRESOLVED
    if tcp:
        return PATH_MTU if tcp.step == "large" else TCP_BLOCKED
    if verbs and verbs.status in (None, _RETRIES_EXCEEDED) and verbs.step in ("small", "large"):
        return PATH_MTU if verbs.step == "large" else RDMA_UNREACHABLE
    if verbs:
        return VERBS_FAILED
    silent = rdma_cm and rdma_cm.step == "connect" and rdma_cm.event in (None, "UNREACHABLE")
    return RDMA_UNREACHABLE if silent else RDMA_CM_FAILED


def _evidence(hosts: Pair, paths: list[_Path]) -> Iterator[str]:
    """Yield what each layer saw, from the blamed node's side if that saw anything."""
    own = [path for path in paths if path.node.name in hosts] or paths
    seen: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for path in own:
        for check, failure in path.problem.failures.items():
            if failure.step != "blocked":
                seen[check, failure.message, path.node.name].append(path.request.peer)
    for (check, message, source), peers in seen.items():
        yield f"{check}: {message}, from {source} to {join_names(peers)}."
    if any(path.problem.rdma_cm_works_with_source for path in own):
        yield "rdma_cm passes when it is given a source address, which most applications do not do."
    with_verbs = [path for path in own if path.request.verbs]
    if with_verbs and not any("verbs" in path.problem.failures for path in with_verbs):
        yield "Plain verbs traffic passes, so ib_write_bw will not show this."


def _finding(fault: Fault, rail: str, hosts: Pair, group: _PathGroup, comparison: list[str]) -> Finding:
    failed = Counter(
        check for path in group.paths for check, failure in path.problem.failures.items() if failure.step != "blocked"
    )
    ends = unique(name for path in group.paths for name in (path.node.name, path.request.peer))
    return Finding(
        fault,
        tuple(name for name in ends if name in hosts),
        group.summary,
        unique(group.fix),
        (*unique(group.causes), *_evidence(hosts, group.paths), *comparison),
        rail=rail,
        affected=tuple(name for name in ends if name not in hosts),
        located=bool(group.causes),
        candidates=() if group.causes else _ALSO_POSSIBLE.get(fault, ()),
        scope="link" if len(hosts) > 1 else None,
        fails=tuple(failed or group.paths[0].request.checks[:1]),
        blocks=() if set(failed) == {"rdma_cm"} else None,
    )


def _route_findings(fabric: Fabric, rail: str, paths: list[_Path]) -> tuple[list[Finding], set[Pair]]:
    """Return the route findings, and the pairs that they explain.

    A bad route also breaks the peer's traffic, since the replies use it.
    """
    groups: dict[tuple[Fault, str], _PathGroup] = defaultdict(_PathGroup)
    for path in paths:
        if routes.misses_rail(path.request, path.problem):
            fault, summary, fix = routes.explain(fabric, path.node, path.request, path.problem)
            group = groups[fault, path.node.name]
            group.summary = group.summary or summary
            group.paths.append(path)
            group.fix += fix
            group.causes += routes.causes(path.node, path.problem)
    explained = {path.pair for group in groups.values() for path in group.paths}
    findings = [_finding(fault, rail, frozenset([name]), group, []) for (fault, name), group in groups.items()]
    return findings, explained


def _without_tcp(path: _Path) -> _Path:
    failures = {check: failure for check, failure in path.problem.failures.items() if check != "tcp"}
    return replace(path, problem=replace(path.problem, failures=failures))


def _failures(fabric: Fabric, pair: Pair, paths: list[_Path]) -> Iterator[_Failure]:
    """Yield the pair's lowest failing layer, and its RDMA failure too if the firewall rule drops only TCP."""
    fault = min((_symptom(path.problem) for path in paths), key=_LOWEST_LAYER_FIRST.index)
    requests = [path.request for path in paths]
    located = path_causes.locate(fault, fabric, requests, pair)
    rdma = [path for path in map(_without_tcp, paths) if path.problem.failures]
    if fault == TCP_BLOCKED and located and rdma:
        same_firewall = path_causes.locate(RDMA_UNREACHABLE, fabric, requests, pair)
        located += same_firewall
        if not same_firewall and any(_symptom(path.problem) == RDMA_UNREACHABLE for path in rdma):
            yield from _failures(fabric, pair, rdma)
    yield _Failure(fault, pair, paths, located)


def _group_by_blame(failures: list[_Failure], working: set[Pair]) -> dict[Pair, _PathGroup]:
    """Group failures of one kind by the nodes that they blame."""
    verdicts = blame([failure.pair for failure in failures if not failure.located], working)
    groups: dict[Pair, _PathGroup] = defaultdict(_PathGroup)
    for failure in failures:
        for name, cause, step in failure.located:
            groups[frozenset([name])].causes.append(cause)
            groups[frozenset([name])].fix.append(step)
        for hosts in unique(frozenset([name]) for name, _cause, _step in failure.located) or [verdicts[failure.pair]]:
            groups[hosts].paths += failure.paths
    return groups


def _compared_findings(fabric: Fabric, rail: str, paths: list[_Path], tested: set[Pair]) -> Iterator[Finding]:
    by_pair = grouped((path.pair, path) for path in paths)
    failures = [failure for pair, both in by_pair.items() for failure in _failures(fabric, pair, both)]
    working = tested - by_pair.keys()
    for fault in unique(failure.fault for failure in failures):
        groups = _group_by_blame([failure for failure in failures if failure.fault == fault], working)
        for hosts, group in groups.items():
            # An address with no node behind it can be probed, but not blamed.
            known = [fabric.nodes[name] for name in sorted(hosts & fabric.nodes.keys())] or [group.paths[0].node]
            peers = unique(name for path in group.paths for name in sorted(path.pair) if name != known[0].name)
            group.fix = group.fix or path_causes.next_steps(fault, known, group.paths[0].node, group.paths[0].request)
            others = ("each of " if peers[1:] else "") + join_names(peers)
            group.summary = path_causes.SUMMARIES[fault].format(node=known[0].name, peers=others)
            if len(hosts) > 1:
                comparison = ["No other pair shows which end is at fault."]
            else:
                comparison = ["The other nodes reach each other."] if any(not pair & hosts for pair in working) else []
            comparison += [] if group.causes else path_causes.unreadable_firewalls(fault, known)
            yield _finding(fault, rail, frozenset(node.name for node in known), group, comparison)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    tested: dict[str, set[Pair]] = defaultdict(set)
    failing: dict[str, list[_Path]] = defaultdict(list)
    has_problems = any(node.path_problems for node in fabric.nodes.values())
    for node, request, problem in fabric.probed_paths() if has_problems else ():
        tested[request.rail].add(frozenset((node.name, request.peer)))
        if problem:
            failing[request.rail].append(_Path(node, request, problem))
    for rail in sorted(failing):
        findings, explained = _route_findings(fabric, rail, failing[rail])
        rest = [path for path in failing[rail] if path.pair not in explained]
        yield from findings
        yield from _compared_findings(fabric, rail, rest, tested[rail] - explained)
