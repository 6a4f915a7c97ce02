"""The check node, which judges each node's hardware, drivers and limits from its snapshot."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from ....module_utils._model.counters import CounterGap
from ....module_utils._model.gpu_vendors import NVIDIA
from ..._cluster.topology import Node
from ..._common.text import grouped, join_names, unique
from ..._config.transports import ROCE, transport_of
from ..analysis.counters import counts_during_run
from ..check import Check, FabricRun
from ..diagnose import (
    bonds,
    containers,
    counters,
    data_direct,
    efa_devices,
    gpus,
    ip_settings,
    links,
    neighbours,
    pod_network,
    ports,
    qos,
    rdma_stack,
    resources,
    traffic_counters,
    versions,
)
from ..diagnose.diagnosis import Layer
from ..tally import Tally
from .snapshot import always_eligible, count

_RISES_SHOWN = 3
_GAPS: dict[CounterGap, str] = {
    "no_ethtool": "pause frames, FEC and optics could not be read without ethtool",
    "no_ss": "TCP retransmits could not be read for each peer without ss",
    "optics_need_root": "optics could not be read without root",
    "timed_out": "some counters or optics could not be read in time",
}


def _unseen_from_pod(node: Node) -> Iterator[str]:
    gpus, ports = node.host.gpus, node.rail_ports.values()
    if gpus.redirecting_bridges is None:
        yield "PCIe ACS"
    if gpus.vendor == NVIDIA.name and gpus.with_driver[1:]:
        yield "the fabric manager"
    if any(transport_of(port) is ROCE and str(port) not in node.host.qos for port in ports):
        yield "PFC"
    if node.own_network:
        yield "the node's own interfaces and neighbour table"
    if any(not node.host.counters.of.get(str(port)) for port in ports):
        yield "the RDMA ports' counters"
    yield "the work of other pods"


def _unread(node: Node) -> Iterator[str]:
    if node.record.pod:
        yield f"the pod cannot see {join_names(list(_unseen_from_pod(node)), most=8)}"
    elif node.host.gpus.redirecting_bridges is None:
        yield "PCIe ACS could not be read without root"
    gaps = node.host.counters.gaps + (node.record.counters.gaps if node.record.counters else ())
    yield from (_GAPS[gap] for gap in unique(gaps))


def _largest_rises(run: FabricRun) -> list[str]:
    ports = (port for port in counts_during_run(run.fabric) if port.node.wants("node"))
    notable = ((port, rise) for port in ports for rise in port.rises if rise.is_notable)
    largest = heapq.nlargest(_RISES_SHOWN, notable, key=lambda item: (item[1].concern, item[1].amount))
    return [f"{rise} on {' '.join(filter(None, [port.node.name, port.rail]))}" for port, rise in largest]


def _count_with_notes(tally: Tally, run: FabricRun) -> None:
    count(tally, run)
    unread = grouped((note, node.name) for node in run.eligible("node") for note in _unread(node))
    tally.notes += [f"{join_names(sorted(names))}: {note}" for note, names in unread.items()]
    if rises := _largest_rises(run):
        tally.notes.append(f"counters that rose most: {', '.join(rises)}")


NODE = Check(
    "node",
    eligibility=always_eligible,
    rounds=(),
    # From the lowest layer up, so that a rule can skip what an earlier one explains.
    rules=tuple(
        module.rules
        for module in (
            containers,
            pod_network,
            links,
            bonds,
            rdma_stack,
            efa_devices,
            resources,
            gpus,
            data_direct,
            versions,
            qos,
            counters,
            traffic_counters,
            ports,
            ip_settings,
            neighbours,
        )
    ),
    coverage=_count_with_notes,
    layer=Layer.NODE,
)
