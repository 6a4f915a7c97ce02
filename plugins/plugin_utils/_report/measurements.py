"""Build the report's bandwidth, latency and all-reduce measurements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .._cluster.topology import Fabric
from .._common.text import grouped
from .._validation.analysis.bandwidth import BandwidthStats
from .._validation.analysis.groups import Group
from .._validation.analysis.isolation import FaultIsolation, isolations
from .._validation.analysis.latency import LatencyStats
from .model import AllreduceData, BandwidthData, LibraryData, Measurements, TransportData


def _bandwidth(fabric: Fabric) -> Iterator[BandwidthData]:
    for rail in fabric.rails:
        latencies = LatencyStats.of(fabric, rail).best
        for pair, results in BandwidthStats.of(fabric, rail).tests.items():
            sent = max((result.sent_gbps, result.memory) for result in results)
            received = max((result.received_gbps, result.memory) for result in results)
            for (source, target), (gbps, memory) in ((pair, sent), (pair[::-1], received)):
                yield {
                    "fabric": fabric.name,
                    "rail": rail.name,
                    "from": source,
                    "to": target,
                    "gbps": round(gbps, 4),
                    "latency_us": latencies.get(pair),
                    "memory": memory,
                }


def _transports(group: Group) -> dict[str, list[TransportData]]:
    links = ((host, link, rank.rank) for host, rank in group.ranks for link in rank.links)
    ranks_by_link = grouped(((host, link.transport, link.devices, link.gpudirect), rank) for host, link, rank in links)
    transports: dict[str, list[TransportData]] = defaultdict(list)
    for (host, transport, devices, gpudirect), ranks in ranks_by_link.items():
        transports[host].append(
            {"transport": transport, "devices": list(devices), "gpudirect": gpudirect, "ranks": ranks}
        )
    return dict(transports)


def allreduce_data(fabric: str, group: Group) -> AllreduceData:
    return {
        "fabric": fabric,
        "backend": group.request.backend,
        "tool": group.request.tool,
        "nodes": list(group.members),
        "ranks": group.request.world_size,
        "sizes": [
            {
                "bytes": size.bytes,
                "time_us": round(size.time_us, 6),
                "algbw_gbytes_s": round(size.algbw_gbytes_s, 6),
                "busbw_gbytes_s": round(size.busbw_gbytes_s, 6),
            }
            for size in group.sizes
        ],
        "transports": _transports(group),
    }


def _allreduce(isolation: FaultIsolation) -> AllreduceData:
    libraries: list[LibraryData] = [
        {"path": path, "version": version, "origin": origin, "nodes": nodes}
        for (path, version, origin), nodes in isolation.libraries.items()
    ]
    return {**allreduce_data(isolation.fabric.name, isolation.fastest), "libraries": libraries}


def measurements(fabrics: list[Fabric]) -> Measurements:
    return {
        "bandwidth": [entry for fabric in fabrics for entry in _bandwidth(fabric)],
        "allreduce": [_allreduce(isolation) for fabric in fabrics for isolation in isolations(fabric)],
    }
