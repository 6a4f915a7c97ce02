"""Nodes and pairs that are slow in a second test too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._common.units import format_gbps
from ..._findings.finding import Fault, Finding, Scope, Step, on_node
from ..analysis.bandwidth import BandwidthStats
from ..analysis.pair_stats import Pair

BANDWIDTH_LOW = Fault(
    "bandwidth-low",
    check="bandwidth",
    meaning="A node or a pair is far slower than its peers, its link or the rail's `min_gbps`, in a second test too. "
    "A warning where traffic stalled at times under load, fell below the node's baseline, or was slow for just one "
    "TCP or soft-RoCE pair.",
    fix="Take off the node's traffic shaper, or have the cable and the switch port checked.",
)

PAIRS_SHOWN = 8


def _evidence(speeds: BandwidthStats, pairs: list[Pair]) -> tuple[str, ...]:
    return tuple(
        f"{one} to {other}: {format_gbps(result.sent_gbps)}, and back: {format_gbps(result.received_gbps)}"
        + (", from GPU memory." if result.memory == "gpu" else ".")
        for one, other in pairs[:PAIRS_SHOWN]
        for result in speeds.tests[one, other]
    )


def _shaper(node: Node, rail: str) -> tuple[str, Step] | None:
    """An adapter's RDMA traffic does not pass the kernel's queues."""
    place = node.rails[rail]
    if not place.interface or not (kind := node.host.shapers.get(place.interface.name)):
        return None
    text = "Take the shaper off, and out of the node's network configuration."
    step = on_node(node.name, text, "tc", "qdisc", "del", "dev", place.interface.name, "root")
    return f"{place.interface.name} on {node.name} has a {kind} queue, which shapes its traffic.", step


def port_of(node: Node, rail: str) -> str:
    place = node.rails[rail]
    mac = f" (MAC {place.interface.mac})" if place.interface else ""
    return f"{place.port or (place.interface and place.interface.name)} of {node.name}{mac}"


def _finding(
    speeds: BandwidthStats, names: tuple[str, ...], pairs: list[Pair], advice: str, scope: Scope | None
) -> Finding:
    fabric, rail = speeds.fabric, speeds.rail.name
    shapers = {
        name: found for name in names if not fabric.hardware_rdma and (found := _shaper(fabric.nodes[name], rail))
    }
    hosts = tuple(shapers) or names
    fastest = max(pairs, key=speeds.best.__getitem__)
    ports = join_names([port_of(fabric.nodes[name], rail) for name in hosts])
    from_gpus = any(result.memory == "gpu" for result in speeds.tests[fastest])
    return Finding(
        BANDWIDTH_LOW,
        hosts,
        f"{join_names(hosts)} {'reach' if hosts[1:] else 'reaches'} only {format_gbps(speeds.best[fastest])} "
        f"on {rail}, where {speeds.shortfall(fastest)}.",
        tuple(step for _cause, step in shapers.values()) or (Step(advice.format(ports=ports)),),
        (*(cause for cause, _step in shapers.values()), *_evidence(speeds, pairs)),
        rail=rail,
        affected=unique(name for pair in pairs for name in pair if name not in hosts),
        candidates=("acs-enabled",) if from_gpus else (),
        located=bool(shapers),
        scope=None if shapers else scope,
    )


def _between(speeds: BandwidthStats, pairs: list[Pair]) -> Finding:
    ends = {name for pair in pairs for name in pair}
    advice = "Each is fast with others, so have the links between the switches of {ports} checked."
    names = tuple(name for name in speeds.fabric.nodes if name in ends)
    finding = _finding(speeds, names, pairs, advice, "fabric" if pairs[1:] else "link")
    # In software, bad luck with the processors can do that to one pair of many.
    gbps = speeds.best[pairs[0]]
    sure = speeds.fabric.hardware_rdma or gbps < (speeds.rail.min_gbps or 0) or not gbps
    return finding if sure else replace(finding, severity="warning")


def _rail(speeds: BandwidthStats) -> Iterator[Finding]:
    confirmed, doubted = [pair for pair in speeds.slow if len(speeds.tests[pair]) > 1], tuple(speeds.doubted)
    if doubted and not speeds.proven:
        advice = "No pair is fast, so look at what they share: speed, rate limits and flow control behind {ports}."
        yield _finding(speeds, doubted, speeds.slow, advice, "fabric" if len(doubted) > 2 else "link")
        return
    for name in doubted:
        advice = "Have the cable and the switch port of {ports} checked, for errors, pause frames and a rate limit."
        yield _finding(speeds, (name,), speeds.slow_with[name], advice, None)
    between = [pair for pair in confirmed if speeds.proven >= set(pair)]
    # One pair was tried alone for all that were slow together. Where many are slow, the fault is one.
    shared = between and (speeds.crowded or 4 * len(between) > len(speeds.proven))
    for pairs in [[*between, *speeds.crowded]] if shared else [[pair] for pair in between]:
        yield _between(speeds, pairs)


def _stalls(speeds: BandwidthStats) -> Iterator[Finding]:
    """Noise slows a test but does not stop it, and the same stall would end a job."""
    for pair, results in speeds.tests.items():
        if any(0 in (result.sent_gbps, result.received_gbps) for result in results) and not speeds.shortfall(pair):
            ports = join_names([port_of(speeds.fabric.nodes[name], speeds.rail.name) for name in pair])
            yield Finding(
                BANDWIDTH_LOW,
                pair,
                f"Under load, traffic between {join_names(pair)} stalled or ended in a completion error, at times.",
                (Step(f"Have the way between {ports} checked for lost packets and for flow control."),),
                _evidence(speeds, [pair]),
                severity="warning",
                rail=speeds.rail.name,
                scope="link",
            )


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for rail in fabric.rails:
        speeds = BandwidthStats.of(fabric, rail)
        yield from _rail(speeds)
        yield from _stalls(speeds)
