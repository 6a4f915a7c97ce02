"""The status and coverage of each check. A check passes only on what it has seen work."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._cluster.observations import NodeRecord
from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._common.units import format_busbw, format_gbps, format_latency
from ..._config.settings import CHECKS, PATH_CHECKS
from ..analysis.bandwidth import BandwidthStats
from ..analysis.isolation import FaultIsolation, isolations
from ..analysis.latency import LatencyStats
from ..diagnose.diagnosis import Diagnosis
from ..plan.allreduce import BACKENDS
from ..plan.eligibility import (
    NO_GLOO,
    SKIPPED,
    CheckOutcome,
    allreduce_skip_reason,
    bandwidth_skip_reason,
    blocked_by,
    path_skip_reason,
    unwanted_load,
)

_WITHOUT_RESULT = ("not_run", "blocked", "deferred", "skipped", "not_applicable")
_GAPS = ("not_run", "blocked", "deferred")
_IN_PAIRS = (*PATH_CHECKS, "bandwidth")
_LAUNCHER_LINES = 6
_OWNERS = {"job": "the job's", "system": "the system's", "runtime": "allreduce_runtime's"}


@dataclass
class Tally:
    name: str
    unit: str
    tested: int = 0
    possible: int = 0
    failed_by: tuple[str, ...] = ()
    proved: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    without_result: dict[CheckOutcome, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def status(self) -> str:
        statuses = {outcome.status for outcome in self.without_result}
        if self.failed_by:
            return "failed"
        if self.tested and "not_run" not in statuses:
            return "passed"
        return next((status for status in _WITHOUT_RESULT if status in statuses), "not_run")

    @property
    def reason(self) -> str:
        parts = [join_names(self.failed_by), *self.notes]
        for outcome, hosts in self.without_result.items():
            named = outcome.status in _GAPS or outcome == NO_GLOO or (self.tested and outcome.status == "skipped")
            parts.append(f"{join_names(unique(hosts))}: {outcome.reason}" if named else outcome.reason)
        return "; ".join(unique(filter(None, parts)))

    def hosts_with(self, *statuses: str) -> set[str]:
        return {host for outcome, hosts in self.without_result.items() if outcome.status in statuses for host in hosts}

    @property
    def unproved(self) -> set[str]:
        return self.hosts_with(*_GAPS)

    def outcome_of(self, host: str) -> CheckOutcome:
        """How the check went for one node that no finding blames."""
        own = sorted(
            (outcome for outcome, hosts in self.without_result.items() if host in hosts),
            key=lambda outcome: _WITHOUT_RESULT.index(outcome.status),
        )
        if host in self.proved and not (own and own[0].status in ("not_run", "blocked")):
            return CheckOutcome("passed", "; ".join(self.notes))
        return own[0] if own else CheckOutcome("not_run", "no result")

    def record_outcomes(
        self, outcomes: dict[str, CheckOutcome | None], proved: set[str], alone: bool, prefix: str = ""
    ) -> None:
        """Record each node's outcome. One that could have taken part, but had no partner, gets its partners' status."""
        self.proved |= proved
        given = [outcome for outcome in outcomes.values() if outcome]
        if len(outcomes) - len(given) > 1:
            # They had each other, so those to whom the check does not apply explain nothing.
            given = [outcome for outcome in given if outcome.status != "not_applicable"]
        worst = min(given, key=lambda outcome: _WITHOUT_RESULT.index(outcome.status), default=None)
        if alone and self.name in _IN_PAIRS:
            lonely = CheckOutcome("not_applicable", "the fabric has only one node")
        elif len(outcomes) == 1 and self.name in _IN_PAIRS:
            lonely = CheckOutcome("not_run", "this run has no second node to test with; add one to --limit")
        else:
            lonely = CheckOutcome(
                worst.status if worst else "not_run", "no partner to test with" if worst else "no result"
            )
        for host, outcome in outcomes.items():
            if host not in proved or (outcome and outcome.status == "not_run"):
                status, reason = outcome or lonely
                self.without_result[CheckOutcome(status, prefix + reason)].append(host)


def _absence(diagnosis: Diagnosis, record: NodeRecord) -> CheckOutcome:
    if record.problem and record.problem.kind == "unavailable":
        return CheckOutcome("not_run", record.problem.message)
    return blocked_by(str(diagnosis.blocker(record.name, "tcp")))


def _lost(diagnosis: Diagnosis, fabric: Fabric, check: str) -> dict[str, CheckOutcome | None]:
    records = (diagnosis.observations.records[name] for name in sorted(diagnosis.lost))
    return {
        record.name: SKIPPED if check in record.settings.skip_checks else _absence(diagnosis, record)
        for record in records
        if record.settings.fabric == fabric.name
    }


def _count_nodes(tally: Tally, diagnosis: Diagnosis, fabric: Fabric) -> None:
    outcomes = {name: None if node.wants(tally.name) else SKIPPED for name, node in fabric.nodes.items()}
    if tally.name == "names":
        outcomes |= {name: blocked_by("container-network") for name, node in fabric.nodes.items() if node.isolated}
    proved = {name for name, outcome in outcomes.items() if not outcome}
    outcomes |= _lost(diagnosis, fabric, tally.name)
    tally.possible += len(outcomes)
    tally.tested += len(proved)
    tally.record_outcomes(outcomes, proved, fabric.alone)
    blind = [name for name in sorted(proved) if fabric.nodes[name].host.gpus.redirecting_bridges is None]
    if blind and tally.name == "node":
        tally.notes.append(f"{join_names(blind)}: PCIe ACS could not be read without root")


def _stand_ins(nodes: list[Node]) -> Iterator[str]:
    outside = [node for node in nodes if node.outside and any(path.from_outside for path in node.record.paths)]
    if outside:
        names = join_names([node.name for node in outside])
        yield f"{names}: the container opened the devices and registered memory, and the node's tools sent the traffic"
    if plain := [
        node.name for node in nodes if not (node.rdma_tools_view if node in outside else node.job).rdma.pyverbs
    ]:
        yield f"{join_names(plain)}: no pyverbs, so perftest sent the traffic and its content was not compared"


def _senders(diagnosis: Diagnosis, fabric: Fabric, check: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """For each rail, the sender of each path that was tried, and of each that was blocked."""
    tried: dict[str, list[str]] = defaultdict(list)
    blocked: dict[str, list[str]] = defaultdict(list)
    for name, node in fabric.nodes.items():
        if results := node.record.path_results:
            failures = {(item.rail, item.peer): item.failures.get(check) for item in results.troubles}
            for path in node.record.paths:
                if check in path.checks and path.peer not in diagnosis.lost:
                    failure = failures.get((path.rail, path.peer))
                    (blocked if failure and failure.step == "blocked" else tried)[path.rail].append(name)
    return tried, blocked


def _count_paths(tally: Tally, diagnosis: Diagnosis, fabric: Fabric) -> None:
    check, lost = tally.name, _lost(diagnosis, fabric, tally.name)
    applies = check == "tcp" or fabric.rdma
    if not applies or fabric.unclear:
        unclear = CheckOutcome("not_applicable" if fabric.alone else "not_run", str(fabric.unclear))
        for name, node in fabric.nodes.items():
            outcome = CheckOutcome("not_applicable", "the transport is tcp") if not applies else unclear
            tally.without_result[outcome if node.wants(check) else SKIPPED].append(name)
    tried, blocked = _senders(diagnosis, fabric, check) if applies else ({}, {})
    for rail in fabric.rails if applies else ():
        outcomes = {
            name: path_skip_reason(diagnosis, fabric, node, rail.name, check) for name, node in fabric.nodes.items()
        }
        outcomes |= dict.fromkeys(blocked[rail.name], blocked_by("neighbour-unresolved"))
        outcomes |= lost
        proved = set(tried[rail.name])
        tally.tested += len(tried[rail.name])
        if any(not outcome or outcome.status != "not_applicable" for outcome in outcomes.values()):
            tally.possible += len(outcomes) * (len(outcomes) - 1)
        tally.record_outcomes(outcomes, proved, fabric.alone)
    if check == "verbs":
        tally.notes += _stand_ins([node for node in fabric.nodes.values() if node.name in tally.proved])
    if not fabric.nodes:
        tally.record_outcomes(lost, set(), fabric.alone)


def _memory(fabric: Fabric) -> Iterator[str]:
    """Nodes without GPUs have no other memory to send from."""
    hosts = defaultdict(list)
    for name, node in fabric.nodes.items() if fabric.hardware_rdma else ():
        for result in node.record.flow_results if node.host.gpus.with_driver else ():
            if not result.error:
                hosts[None if result.memory == "gpu" else result.why_host or "an end has no GPUDirect"].append(name)
    for why, names in itertools.islice(hosts.items(), 4):
        yield f"{join_names(unique(names))}: from host memory ({why})" if why else "from GPU memory"


def _count_bandwidth(tally: Tally, diagnosis: Diagnosis, fabric: Fabric) -> None:
    lost, measured = _lost(diagnosis, fabric, tally.name), set()
    if not fabric.rails:
        unclear = CheckOutcome("not_applicable" if fabric.alone else "not_run", str(fabric.unclear))
        outcomes = {name: unwanted_load(node, tally.name) or unclear for name, node in fabric.nodes.items()}
        tally.record_outcomes({**outcomes, **lost}, set(), fabric.alone)
    for rail in fabric.rails:
        speeds = BandwidthStats.of(fabric, rail)
        # A slow node that could not be measured again has proved nothing either way.
        proved = speeds.proven.union(speeds.doubted)
        errors = {
            end: CheckOutcome("not_run", f"{rail.name}: {result.error}")
            for name, node in fabric.nodes.items()
            for result in node.record.flow_results
            if result.error and result.rail == rail.name and result.peer not in lost
            for end in {name, result.peer} - proved
        }
        reasons = {
            name: bandwidth_skip_reason(diagnosis, fabric, node, rail.name) for name, node in fabric.nodes.items()
        }
        delays = LatencyStats.of(fabric, rail)
        if rail.max_latency_us:
            untimed = CheckOutcome("not_run", f"{rail.name} has max_latency_us, and ib_write_lat gave no result")
            errors |= dict.fromkeys(sorted(proved.difference(*delays.tests)), untimed)
        tally.record_outcomes({**reasons, **errors, **lost}, proved, fabric.alone)
        if proved:
            latency = format_latency(delays.usual_us) if delays.tests else "latency not measured"
            tally.notes.append(f"{rail.name}: {format_gbps(speeds.usual_gbps)}, {latency}")
        if speeds.crowded:
            worst = format_gbps(min(map(speeds.best.__getitem__, speeds.crowded)))
            tally.notes.append(f"{rail.name}: only {worst} between distant nodes while all send at once")
        measured |= proved
    tally.notes += _memory(fabric)
    if measured and fabric.measures_from_host:
        tally.notes.append("measured from outside the container, which has no perftest")
    tally.possible += len(fabric.nodes) + len(lost)
    tally.tested += len(measured)


def _reduced(search: FaultIsolation) -> str:
    group, ranks = search.fastest, len(search.first.ranks)
    parts = [f"{search.backend}: right values on {ranks} rank{'s' if ranks > 1 else ''}"]
    parts += [f"bus bandwidth {format_busbw(group.busbw)}"] if group.busbw else []
    links = [link for _host, rank in group.ranks for link in rank.links if link.between_nodes]
    ways = unique(link.transport + (" with GPUDirect" if link.gpudirect else "") for link in links)
    if not ways and group.members[1:] and any(rank.links for _host, rank in group.ranks):
        parts.append("all by NVLink between the nodes, so NCCL did not try the rails")
    parts += [f"by {join_names(ways)}"] if ways else []
    libraries = [f"{_OWNERS[library.origin]} NCCL {library.version} ({library.path})" for library in search.libraries]
    return ", ".join([*parts, *([f"with {join_names(libraries, most=3)}"] if libraries else [])])


def _not_started(fabric: Fabric, backend: str, search: FaultIsolation | None) -> dict[str, CheckOutcome]:
    if search and search.never_launched:
        rank = search.first.ended("failed", "timeout")[0][1]
        words = " / ".join([str(rank.error), *rank.log[-_LAUNCHER_LINES:]])
        return dict.fromkeys(search.first.members, CheckOutcome("not_run", f"all_reduce_perf did not start: {words}"))
    outcomes = {}
    for name, node in fabric.nodes.items():
        for rank in node.record.ranks or ():
            if rank.backend == backend and rank.outcome == "unsupported":
                outcomes[name] = CheckOutcome("not_run", str(rank.error))
    return outcomes


def _count_allreduce(tally: Tally, diagnosis: Diagnosis, fabric: Fabric) -> None:
    found, lost = {search.backend: search for search in isolations(fabric)}, _lost(diagnosis, fabric, tally.name)
    groups = {backend: search.first.ranks for backend, search in found.items() if not search.never_launched}
    tally.possible += len(fabric.nodes) + len(lost)
    tally.tested += len({host for ranks in groups.values() for host, _rank in ranks})
    planned = {
        backend: {name: allreduce_skip_reason(diagnosis, fabric, node, backend) for name, node in fabric.nodes.items()}
        for backend in BACKENDS
    }
    for backend in BACKENDS:
        ranks, outcomes = groups.get(backend, []), dict(planned[backend])
        outcomes |= _not_started(fabric, backend, found.get(backend))
        spans_rdma = backend == "nccl" and fabric.rdma and len({host for host, _rank in ranks}) > 1
        logged = {host for host, rank in ranks if rank.links or rank.network == "Socket"}
        for host, rank in ranks:
            if spans_rdma and rank.outcome == "passed" and host not in logged:
                outcomes[host] = CheckOutcome("not_run", "NCCL's log does not say whether it used RDMA")
        if ranks and all(rank.outcome == "passed" for _host, rank in ranks):
            tally.notes.append(_reduced(found[backend]))
        proved = {host for host, _rank in ranks}
        if backend == "gloo":
            tally.record_outcomes(outcomes | lost, proved, fabric.alone)
        elif ranks or outcomes != planned["gloo"]:
            with_gpus = any(not outcome or outcome.status != "not_applicable" for outcome in outcomes.values())
            tally.record_outcomes(outcomes | (lost if with_gpus else {}), proved, fabric.alone, "nccl: ")


def _count_nothing(tally: Tally, diagnosis: Diagnosis, fabric: Fabric) -> None:
    """Mark a check that has no counter as not run, since nothing shows that it ran."""
    unproved = CheckOutcome("not_run", "nothing reports this check's coverage")
    outcomes = {name: unproved if node.wants(tally.name) else SKIPPED for name, node in fabric.nodes.items()}
    everyone = {**outcomes, **_lost(diagnosis, fabric, tally.name)}
    tally.possible += len(everyone)
    tally.record_outcomes(everyone, set(), fabric.alone)


_COUNTERS = {
    **dict.fromkeys(("node", "names", "environment"), _count_nodes),
    **dict.fromkeys(PATH_CHECKS, _count_paths),
    "bandwidth": _count_bandwidth,
    "allreduce": _count_allreduce,
}


def tally_checks(diagnosis: Diagnosis) -> list[Tally]:
    tallies = []
    for check in CHECKS:
        count = _COUNTERS.get(check, _count_nothing)
        tally = Tally(check, "paths" if check in PATH_CHECKS else "nodes")
        tally.failed_by = unique(
            item.code for item in diagnosis.findings if item.is_error and check in item.failed_checks
        )
        for fabric in diagnosis.fabrics:
            count(tally, diagnosis, fabric)
        tallies.append(tally)
    return tallies
