"""Nodes and pairs whose low bandwidth is confirmed by a retest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._common.units import format_gbps
from ..._findings.finding import Fault, Finding, Scope, Step, on_node
from ..analysis.bandwidth import BandwidthStats
from ..analysis.pair_stats import Pair, PairStats
from .gpus import ACS_ENABLED

BANDWIDTH_LOW = Fault(
    "bandwidth-low",
    check="bandwidth",
    meaning="A node or a pair is far slower than its peers, its link or the rail's `min_gbps`, also on a retest. "
    "A warning where traffic stalled intermittently under load, fell below the node's baseline, "
    "or was slow for just one TCP or soft-RoCE pair.",
    fix="Remove the node's traffic shaper, or check the cable and the switch port.",
)

PAIRS_SHOWN = 8


def _evidence(stats: BandwidthStats, pairs: list[Pair]) -> tuple[str, ...]:
    return tuple(
        f"{one} to {other}: {format_gbps(result.sent_gbps)}, and back: {format_gbps(result.received_gbps)}"
        + (", from GPU memory." if result.memory == "gpu" else ".")
        for one, other in pairs[:PAIRS_SHOWN]
        for result in stats.tests[one, other]
    )


def _shaper(node: Node, rail: str) -> tuple[str, Step] | None:
    """Return the evidence and the fix if a qdisc shapes the rail's traffic. Hardware RDMA bypasses qdiscs."""
    attachment = node.rails[rail]
    if not attachment.interface or not (kind := node.host.shapers.get(attachment.interface.name)):
        return None
    text = "Remove the traffic shaper, here and in the node's network configuration."
    step = on_node(node.name, text, "tc", "qdisc", "del", "dev", attachment.interface.name, "root")
    return f"{attachment.interface.name} on {node.name} has a {kind} qdisc, which shapes its traffic.", step


def _port_of(node: Node, rail: str) -> str:
    """Describe a node's port on a rail, with the MAC address by which a switch knows it."""
    attachment = node.rails[rail]
    mac = f" (MAC {attachment.interface.mac})" if attachment.interface else ""
    return f"{attachment.port or (attachment.interface and attachment.interface.name)} of {node.name}{mac}"


def ports_of(stats: PairStats, names: tuple[str, ...]) -> str:
    """Describe these nodes' ports on the rail that was measured."""
    return join_names([_port_of(stats.fabric.nodes[name], stats.rail.name) for name in names])


def _finding(
    stats: BandwidthStats, names: tuple[str, ...], pairs: list[Pair], advice: str, scope: Scope | None
) -> Finding:
    fabric, rail = stats.fabric, stats.rail.name
    shapers = {
        name: found for name in names if not fabric.hardware_rdma and (found := _shaper(fabric.nodes[name], rail))
    }
    hosts = tuple(shapers) or names
    fastest = max(pairs, key=stats.best.__getitem__)
    from_gpus = any(result.memory == "gpu" for result in stats.tests[fastest])
    return Finding(
        BANDWIDTH_LOW,
        hosts,
        f"{join_names(hosts)} {'reach' if hosts[1:] else 'reaches'} only {format_gbps(stats.best[fastest])} "
        f"on {rail}, but {stats.shortfall(fastest)}.",
        tuple(step for _cause, step in shapers.values()) or (Step(advice.format(ports=ports_of(stats, hosts))),),
        (*(cause for cause, _step in shapers.values()), *_evidence(stats, pairs)),
        rail=rail,
        affected=unique(name for pair in pairs for name in pair if name not in hosts),
        candidates=(ACS_ENABLED.code,) if from_gpus else (),
        located=bool(shapers),
        scope=None if shapers else scope,
    )


def _inter_switch_finding(stats: BandwidthStats, pairs: list[Pair]) -> Finding:
    ends = {name for pair in pairs for name in pair}
    advice = "Each node is fast with other peers. Check the links between the switches of {ports}."
    names = tuple(name for name in stats.fabric.nodes if name in ends)
    finding = _finding(stats, names, pairs, advice, "fabric" if pairs[1:] else "link")
    # Over TCP or soft-RoCE, CPU contention alone can slow one pair of many.
    gbps = stats.best[pairs[0]]
    certain = stats.fabric.hardware_rdma or gbps < (stats.rail.min_gbps or 0) or not gbps
    return finding if certain else replace(finding, severity="warning")


def _rail_findings(stats: BandwidthStats) -> Iterator[Finding]:
    suspects = tuple(stats.suspects)
    if suspects and not stats.proven:
        advice = "No pair is fast. Check what they share: link speed, rate limits and flow control behind {ports}."
        yield _finding(stats, suspects, stats.slow, advice, "fabric" if len(suspects) > 2 else "link")
        return
    for name in suspects:
        advice = "Check the cable and the switch port of {ports} for errors, pause frames and rate limits."
        yield _finding(stats, (name,), stats.slow_with[name], advice, None)
    between = stats.slow_links
    # One pair was retested alone on behalf of all that were slow together. Many slow pairs are a single fault.
    shared = between and (stats.crowded or 4 * len(between) > len(stats.proven))
    for pairs in [[*between, *stats.crowded]] if shared else [[pair] for pair in between]:
        yield _inter_switch_finding(stats, pairs)


def _stalls(stats: BandwidthStats) -> Iterator[Finding]:
    """Warn of traffic that stalled in some tests.

    Noise slows a test but does not stop it, and the same stall would end a job.
    """
    for pair, results in stats.tests.items():
        if any(0 in (result.sent_gbps, result.received_gbps) for result in results) and not stats.shortfall(pair):
            ends, rail = join_names(pair), stats.rail.name
            summary = f"Under load, traffic between {ends} intermittently stalled or ended in a completion error."
            step = Step(f"Check the path between {ports_of(stats, pair)} for packet loss and flow control problems.")
            evidence = _evidence(stats, [pair])
            yield Finding(BANDWIDTH_LOW, pair, summary, (step,), evidence, severity="warning", rail=rail, scope="link")


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for rail in fabric.rails:
        stats = BandwidthStats.of(fabric, rail)
        yield from _rail_findings(stats)
        yield from _stalls(stats)
