"""Failed paths, traced to the lowest layer that fails and to the node that the failures have in common."""

from __future__ import annotations

import errno
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ....module_utils._model.traffic import PathProblem, PathRequest
from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Step
from . import path_causes, routes
from .blame import Pair, blame
from .path_causes import NEIGHBOUR_UNRESOLVED, PATH_MTU, RDMA_CM_FAILED, RDMA_UNREACHABLE, TCP_BLOCKED, VERBS_FAILED

_RETRIES_EXCEEDED = 12
_LOWEST_LAYER_FIRST = (
    NEIGHBOUR_UNRESOLVED,
    TCP_BLOCKED,
    PATH_MTU,
    RDMA_UNREACHABLE,
    VERBS_FAILED,
    RDMA_CM_FAILED,
)
_ALSO_POSSIBLE = {RDMA_UNREACHABLE: ("pkey-mismatch", "gid-invalid")}


@dataclass(frozen=True)
class _Path:
    node: Node
    order: PathRequest
    trouble: PathProblem

    @property
    def pair(self) -> Pair:
        return frozenset((self.node.name, self.order.peer))


@dataclass(frozen=True)
class _Failure:
    fault: Fault
    pair: Pair
    paths: list[_Path]
    located: list[tuple[str, str, Step]]


@dataclass
class _Case:
    """The paths of one rail that one cause explains."""

    paths: list[_Path] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    fix: list[Step] = field(default_factory=list)


def _symptom(trouble: PathProblem) -> Fault:
    tcp, rdma_cm, verbs = (trouble.failures.get(check) for check in ("tcp", "rdma_cm", "verbs"))
    no_address = rdma_cm and (rdma_cm.event, rdma_cm.status) == ("ADDR_ERROR", -errno.ETIMEDOUT)
    if trouble.neighbour_resolved is False or no_address:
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
    """What each layer saw, from the blamed node's side where it saw anything."""
    own = [path for path in paths if path.node.name in hosts] or paths
    seen: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for path in own:
        for check, failure in path.trouble.failures.items():
            if failure.step != "blocked":
                seen[check, failure.message, path.node.name].append(path.order.peer)
    for (check, message, source), peers in seen.items():
        yield f"{check}: {message}, from {source} to {join_names(peers)}."
    if any(path.trouble.rdma_cm_works_with_source for path in own):
        yield "rdma_cm passes when it is given a source address, which most applications do not do."
    with_verbs = [path for path in own if path.order.verbs]
    if with_verbs and not any("verbs" in path.trouble.failures for path in with_verbs):
        yield "Plain verbs traffic passes, so ib_write_bw will not show this."


def _finding(fault: Fault, rail: str, hosts: Pair, case: _Case, summary: str, comparison: list[str]) -> Finding:
    failed = Counter(
        check for path in case.paths for check, failure in path.trouble.failures.items() if failure.step != "blocked"
    )
    ends = unique(name for path in case.paths for name in (path.node.name, path.order.peer))
    return Finding(
        fault,
        tuple(name for name in ends if name in hosts),
        summary,
        unique(case.fix),
        (*unique(case.causes), *_evidence(hosts, case.paths), *comparison),
        rail=rail,
        affected=tuple(name for name in ends if name not in hosts),
        located=bool(case.causes),
        candidates=() if case.causes else _ALSO_POSSIBLE.get(fault, ()),
        scope="link" if len(hosts) > 1 else None,
        fails=tuple(failed or case.paths[0].order.checks[:1]),
        blocks=() if set(failed) == {"rdma_cm"} else None,
    )


def _route_findings(fabric: Fabric, rail: str, paths: list[_Path]) -> tuple[list[Finding], set[Pair]]:
    """The findings, and the pairs that they explain: a bad route breaks the peer's traffic too, by its replies."""
    cases: dict[tuple[Fault, str], _Case] = defaultdict(_Case)
    summaries: dict[tuple[Fault, str], str] = {}
    for path in paths:
        if routes.misses_rail(path.order, path.trouble):
            fault, summary, fix = routes.explain(fabric, path.node, path.order, path.trouble)
            summaries.setdefault((fault, path.node.name), summary)
            cases[fault, path.node.name].paths.append(path)
            cases[fault, path.node.name].fix += fix
            cases[fault, path.node.name].causes += routes.causes(path.node, path.trouble)
    explained = {path.pair for case in cases.values() for path in case.paths}
    findings = [
        _finding(fault, rail, frozenset([name]), case, summaries[fault, name], [])
        for (fault, name), case in cases.items()
    ]
    return findings, explained


def _without_tcp(path: _Path) -> _Path:
    failures = {check: failure for check, failure in path.trouble.failures.items() if check != "tcp"}
    return replace(path, trouble=replace(path.trouble, failures=failures))


def _failures(fabric: Fabric, pair: Pair, paths: list[_Path]) -> Iterator[_Failure]:
    """The pair's lowest failing layer; and its RDMA failure too, if the rule that was found drops only TCP."""
    fault = min((_symptom(path.trouble) for path in paths), key=_LOWEST_LAYER_FIRST.index)
    orders = [path.order for path in paths]
    located = path_causes.locate(fault, fabric, orders, pair)
    rdma = [path for path in map(_without_tcp, paths) if path.trouble.failures]
    if fault == TCP_BLOCKED and located and rdma:
        same_firewall = path_causes.locate(RDMA_UNREACHABLE, fabric, orders, pair)
        located += same_firewall
        if not same_firewall and any(_symptom(path.trouble) == RDMA_UNREACHABLE for path in rdma):
            yield from _failures(fabric, pair, rdma)
    yield _Failure(fault, pair, paths, located)


def _cases(failures: list[_Failure], working: set[Pair]) -> dict[Pair, _Case]:
    """Sort failures of one kind by whom they blame."""
    verdicts = blame([failure.pair for failure in failures if not failure.located], working)
    cases: dict[Pair, _Case] = defaultdict(_Case)
    for failure in failures:
        for name, cause, step in failure.located:
            cases[frozenset([name])].causes.append(cause)
            cases[frozenset([name])].fix.append(step)
        for hosts in unique(frozenset([name]) for name, _cause, _step in failure.located) or [verdicts[failure.pair]]:
            cases[hosts].paths += failure.paths
    return cases


def _compared_findings(fabric: Fabric, rail: str, paths: list[_Path], tested: set[Pair]) -> Iterator[Finding]:
    by_pair: dict[Pair, list[_Path]] = defaultdict(list)
    for path in paths:
        by_pair[path.pair].append(path)
    failures = [failure for pair, both in by_pair.items() for failure in _failures(fabric, pair, both)]
    working = tested - by_pair.keys()
    for fault in unique(failure.fault for failure in failures):
        cases = _cases([failure for failure in failures if failure.fault == fault], working)
        for hosts, case in cases.items():
            # An address with no node behind it can be dialled, but not blamed.
            known = [fabric.nodes[name] for name in sorted(hosts & fabric.nodes.keys())] or [case.paths[0].node]
            peers = unique(name for path in case.paths for name in sorted(path.pair) if name != known[0].name)
            case.fix = case.fix or path_causes.next_steps(fault, known, case.paths[0].node, case.paths[0].order)
            summary = path_causes.SUMMARIES[fault].format(
                node=known[0].name, peers=("each of " if peers[1:] else "") + join_names(peers)
            )
            if len(hosts) > 1:
                comparison = ["No other pair tells which end is at fault."]
            else:
                comparison = ["The other nodes reach each other."] if any(not pair & hosts for pair in working) else []
            comparison += [] if case.causes else path_causes.unseen(fault, known)
            yield _finding(fault, rail, frozenset(node.name for node in known), case, summary, comparison)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    tested: dict[str, set[Pair]] = defaultdict(set)
    troubled: dict[str, list[_Path]] = defaultdict(list)
    answers = {node: node.record.path_results.troubles for node in fabric.nodes.values() if node.record.path_results}
    for node, failed in answers.items() if any(answers.values()) else ():
        troubles = {(trouble.peer, trouble.rail): trouble for trouble in failed}
        for order in node.record.paths:
            if order.peer not in fabric.lost:
                tested[order.rail].add(frozenset((node.name, order.peer)))
                if trouble := troubles.get((order.peer, order.rail)):
                    troubled[order.rail].append(_Path(node, order, trouble))
    for rail in sorted(troubled):
        findings, explained = _route_findings(fabric, rail, troubled[rail])
        rest = [path for path in troubled[rail] if path.pair not in explained]
        yield from findings
        yield from _compared_findings(fabric, rail, rest, tested[rail] - explained)
