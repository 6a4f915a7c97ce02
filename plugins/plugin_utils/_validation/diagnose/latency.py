"""Nodes and pairs whose quickest exchange is late, in a second test too."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Fabric
from ..._common.text import join_names, unique
from ..._common.units import format_latency
from ..._findings.finding import Fault, Finding, Step
from ..analysis.latency import LatencyStats
from ..analysis.pair_stats import Pair
from .bandwidth import PAIRS_SHOWN, port_of

LATENCY_HIGH = Fault(
    "latency-high",
    check="bandwidth",
    meaning="The quickest small message of a node or a pair takes far longer than its peers', in a second test too. "
    "A warning, unless it is above the rail's `max_latency_us`.",
    fix="Have the route and the switch's queues checked, and power saving on the node.",
    blocks=(),
)


def _finding(delays: LatencyStats, hosts: tuple[str, ...], pairs: list[Pair]) -> Finding:
    rail, quickest = delays.rail, min(pairs, key=delays.best.__getitem__)
    ports = join_names([port_of(delays.fabric.nodes[name], rail.name) for name in hosts])
    return Finding(
        LATENCY_HIGH,
        hosts,
        f"On {rail.name}, a small message takes {join_names(hosts)} at least {format_latency(delays.best[quickest])}, "
        f"where {delays.shortfall(quickest)}.",
        (Step(f"Have the route and the queues behind {ports} checked, and power saving on the processors and PCIe."),),
        tuple(f"{join_names(pair)}: {format_latency(delays.best[pair])}." for pair in pairs[:PAIRS_SHOWN]),
        severity="error" if rail.max_latency_us else "warning",
        rail=rail.name,
        affected=unique(name for pair in pairs for name in pair if name not in hosts),
        scope="fabric" if hosts[2:] else "link" if hosts[1:] else None,
    )


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """A port that is too slow is late as well."""
    explained = {(host, item.rail) for item in earlier if item.code == "bandwidth-low" for host in item.hosts}
    for rail in fabric.rails:
        delays = LatencyStats.of(fabric, rail)
        late: list[tuple[tuple[str, ...], list[Pair]]] = [((name,), delays.slow_with[name]) for name in delays.doubted]
        if late and not delays.proven:
            late = [(tuple(name for name in fabric.nodes if name in delays.slow_with), delays.slow)]
        between = [(pair, [pair]) for pair in delays.slow if delays.tests[pair][1:] and delays.proven >= set(pair)]
        for hosts, pairs in (*late, *between):
            if not any((host, rail.name) in explained for host in hosts):
                yield _finding(delays, hosts, pairs)
