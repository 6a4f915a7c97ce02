"""The figures of a run, for those who chart or compare them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .._cluster.topology import Fabric
from .._validation.analysis.bandwidth import BandwidthStats
from .._validation.analysis.groups import Group
from .._validation.analysis.isolation import FaultIsolation, isolations
from .._validation.analysis.latency import LatencyStats


def _bandwidth(fabric: Fabric) -> Iterator[dict[str, Any]]:
    for rail in fabric.rails:
        latencies = LatencyStats.of(fabric, rail).best
        for pair, results in BandwidthStats.of(fabric, rail).tests.items():
            there = max((result.sent_gbps, result.memory) for result in results)
            back = max((result.received_gbps, result.memory) for result in results)
            for (source, target), (gbps, memory) in ((pair, there), (pair[::-1], back)):
                yield {
                    "fabric": fabric.name,
                    "rail": rail.name,
                    "from": source,
                    "to": target,
                    "gbps": round(gbps, 4),
                    "latency_us": latencies.get(pair),
                    "memory": memory,
                }


def _transports(group: Group) -> dict[str, list[dict[str, Any]]]:
    users = defaultdict(list)
    for host, rank in group.ranks:
        for link in rank.links:
            users[host, link.transport, link.devices, link.gpudirect].append(rank.rank)
    transports = defaultdict(list)
    for (host, transport, devices, gpudirect), ranks in users.items():
        transports[host].append(
            {"transport": transport, "devices": list(devices), "gpudirect": gpudirect, "ranks": ranks}
        )
    return dict(transports)


def allreduce_data(fabric: str, group: Group) -> dict[str, Any]:
    return {
        "fabric": fabric,
        "backend": group.order.backend,
        "tool": group.order.tool,
        "nodes": list(group.members),
        "ranks": group.order.world_size,
        "sizes": [{name: round(value, 6) for name, value in size._asdict().items()} for size in group.sizes],
        "transports": _transports(group),
    }


def _allreduce(search: FaultIsolation) -> dict[str, Any]:
    libraries = [{**library._asdict(), "nodes": nodes} for library, nodes in search.libraries.items()]
    return {**allreduce_data(search.fabric.name, search.fastest), "libraries": libraries}


def measurements(fabrics: list[Fabric]) -> dict[str, Any]:
    return {
        "bandwidth": [entry for fabric in fabrics for entry in _bandwidth(fabric)],
        "allreduce": [_allreduce(search) for fabric in fabrics for search in isolations(fabric)],
    }
