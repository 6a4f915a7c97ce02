"""The check bandwidth, which measures each rail's bandwidth and latency between pairs of nodes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._common.units import format_gbps, format_latency
from ..._config.rails import Rail
from ..analysis.bandwidth import BandwidthStats
from ..analysis.inference import pairs_among
from ..analysis.latency import LatencyStats
from ..check import Check, FabricRun
from ..diagnose import bandwidth, latency
from ..eligibility import count_measured_nodes, deferral, rail_skip_reason, unmeasurable_bandwidth
from ..plan.bandwidth import ROUNDS
from ..tally import CheckOutcome, Tally, deferred_for


def _skip_reason(run: FabricRun, node: Node, rail: str) -> CheckOutcome | None:
    fabric = run.fabric
    if outcome := unmeasurable_bandwidth(run, node, rail):
        return outcome
    protocol = "verbs" if fabric.rdma else "tcp"
    if outcome := rail_skip_reason(run, node, rail, protocol) or run.blocked(node, "bandwidth", rail):
        return outcome
    if fabric.rdma and not (node.rdma_tools_view if fabric.measures_from_host else node.job).rdma.perftest:
        advice = "add it to the image" if node.record.pod else "provision with --tags drivers"
        return CheckOutcome("not_run", f"perftest is not installed; {advice}")
    return deferral(node)


def _memory_notes(fabric: Fabric) -> Iterator[str]:
    """Report whether the nodes that have GPUs sent from GPU memory, and if not, why."""
    hosts = defaultdict(list)
    for name, node in fabric.nodes.items() if fabric.hardware_rdma else ():
        for result in node.record.flow_results if node.host.gpus.with_driver else ():
            if not result.error:
                hosts[None if result.memory == "gpu" else result.why_host or "an end has no GPUDirect"].append(name)
    for why, names in itertools.islice(hosts.items(), 4):
        yield f"{join_names(unique(names))}: from host memory ({why})" if why else "from GPU memory"


def _count_rail(tally: Tally, run: FabricRun, rail: Rail) -> set[str]:
    """Add one rail to the tally, and return the nodes that were measured on it."""
    fabric = run.fabric
    rates, latencies = BandwidthStats.of(fabric, rail), LatencyStats.of(fabric, rail)
    blamed = {name for verdict in rates.confirmed for name in verdict.suspect.nodes}
    # A slow result that could not be measured again has proved nothing either way.
    in_doubt = {name for verdict in rates.undecided for name in verdict.suspect.nodes} - blamed
    starved = {name for verdict in rates.verdicts for name in rates.starved_nodes(verdict)}
    proved = (rates.proven | blamed) - in_doubt - starved
    errors = {
        end: CheckOutcome("not_run", f"{rail.name}: {result.error}")
        for name, node in fabric.nodes.items()
        for result in node.record.flow_results
        if result.error and result.rail == rail.name and result.peer not in fabric.lost
        for end in {name, result.peer} - proved
    }
    unconfirmed = CheckOutcome("not_run", f"{rail.name}: a slow result was neither confirmed nor refuted")
    errors = (
        dict.fromkeys(in_doubt, unconfirmed)
        | errors
        | dict.fromkeys(starved, deferred_for(bandwidth.NODE_OVERLOADED.code))
    )
    if rail.max_latency_us:
        untimed = CheckOutcome("not_run", f"{rail.name} has max_latency_us, and ib_write_lat gave no result")
        errors |= dict.fromkeys(sorted(proved.difference(*latencies.best)), untimed)
    outcomes = {**run.skip_reasons(tally.name, rail.name), **errors, **run.lost(tally.name)}
    # Where a node's every partner is at fault, one of its directions may never have been seen to work.
    no_partner = CheckOutcome("blocked", "no healthy partner to test with") if blamed or starved else None
    tally.add(outcomes, proved, run.without_partner(outcomes) or no_partner)
    if proved:
        typical = format_latency(latencies.median_us) if latencies.best else "latency not measured"
        tally.notes.append(f"{rail.name}: {format_gbps(rates.median_gbps)}, {typical}")
    shared = [rates.best[edge] for edge in rates.crowded] + [item.value for _edge, item in rates.recovered]
    if rates.crowded or (fabric.hardware_rdma and len(pairs_among(edge for edge, _item in rates.recovered)) > 1):
        tally.notes.append(f"{rail.name}: only {format_gbps(min(shared))} between distant nodes while all send at once")
    return proved


def _count(tally: Tally, run: FabricRun) -> None:
    fabric = run.fabric
    measured = {name for rail in fabric.rails for name in _count_rail(tally, run, rail)}
    tally.notes += _memory_notes(fabric)
    if measured and fabric.measures_from_host:
        tally.notes.append("measured from outside the container, which has no perftest")
    count_measured_nodes(tally, run, measured)


BANDWIDTH = Check(
    "bandwidth",
    eligibility=_skip_reason,
    rounds=ROUNDS,
    rules=(bandwidth.rules, latency.rules),
    coverage=_count,
    is_load=True,
    services=("bandwidth", "turns"),
)
