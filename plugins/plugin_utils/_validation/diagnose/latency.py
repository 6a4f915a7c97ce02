"""Nodes and pairs whose high latency is confirmed by a retest."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Fabric
from ..._common.text import join_names, unique
from ..._common.units import format_latency
from ..._findings.finding import Fault, Finding, Step
from ..analysis.latency import LatencyStats
from ..analysis.pair_stats import Pair
from .bandwidth import BANDWIDTH_LOW, PAIRS_SHOWN, ports_of

LATENCY_HIGH = Fault(
    "latency-high",
    check="bandwidth",
    meaning="The minimum latency of a node or a pair is far above its peers', also on a retest. "
    "A warning, unless it is above the rail's `max_latency_us`.",
    fix="Check the route, the switch queues, and power saving on the node.",
    blocks=(),
)


def _finding(stats: LatencyStats, hosts: tuple[str, ...], pairs: list[Pair]) -> Finding:
    rail, fastest = stats.rail, min(pairs, key=stats.best.__getitem__)
    ports = ports_of(stats, hosts)
    return Finding(
        LATENCY_HIGH,
        hosts,
        f"On {rail.name}, the latency of {join_names(hosts)} is at least {format_latency(stats.best[fastest])}, "
        f"but {stats.shortfall(fastest)}.",
        (Step(f"Check the route and the switch queues behind {ports}, and CPU and PCIe power saving."),),
        tuple(f"{join_names(pair)}: {format_latency(stats.best[pair])}." for pair in pairs[:PAIRS_SHOWN]),
        severity="error" if rail.max_latency_us else "warning",
        rail=rail.name,
        affected=unique(name for pair in pairs for name in pair if name not in hosts),
        scope="fabric" if hosts[2:] else "link" if hosts[1:] else None,
    )


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """Report high latency, except on a port with low bandwidth, which explains it."""
    explained = {(host, item.rail) for item in earlier if item.fault == BANDWIDTH_LOW for host in item.hosts}
    for rail in fabric.rails:
        stats = LatencyStats.of(fabric, rail)
        slow: list[tuple[tuple[str, ...], list[Pair]]] = [((name,), stats.slow_with[name]) for name in stats.suspects]
        if slow and not stats.proven:
            slow = [(tuple(name for name in fabric.nodes if name in stats.slow_with), stats.slow)]
        between = [(pair, [pair]) for pair in stats.slow_links]
        for hosts, pairs in (*slow, *between):
            if not any((host, rail.name) in explained for host in hosts):
                yield _finding(stats, hosts, pairs)
