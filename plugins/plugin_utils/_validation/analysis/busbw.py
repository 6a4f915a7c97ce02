"""The bus bandwidth that an all-reduce should reach."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from ....module_utils._model.snapshot import Port
from ..._cluster.accelerators import runs_on_cpus
from ..._cluster.gpu_models import GpuModel, model_of
from ..._cluster.link_rates import capacity_gbps, card_of
from ..._cluster.topology import Fabric, Node, per_snapshot
from ..._common.text import grouped
from ..._common.units import format_busbw
from ..._config.transports import transport_of
from .bandwidth import BandwidthStats
from .efa import least_busbw
from .groups import Group
from .published import Layout, figure_for

# Without NVLink SHARP, or with an older NCCL, healthy servers reach about three quarters of the published figures.
_SHARE_OF_PUBLISHED = 0.6
_CRAWLING_SHARE_OF_PUBLISHED = 0.25
_SHARE_OF_RAILS = 0.4
# A ring through PCIe cards crosses their slots and often the link between the CPUs, however many rails there are.
_SHARE_OF_A_RAIL_OVER_PCIE = 0.1
# NVLink bridges join only two or four of these.
_PCIE_CARD = re.compile(r"\b(PCIe|NVL)\b", re.IGNORECASE)
# Over TCP or soft-RoCE the CPUs are the bottleneck, so only a collapse says anything about the network.
_SHARE_OF_A_RAIL_IN_SOFTWARE = 0.02
# With less for each rank to pass on, a ring shows only its latency.
BYTES_PER_RANK = 64 << 10
_WITHOUT_RAILS = (
    "This traffic did not use the rails. Check the links between the GPUs, their switches and the GPUs' clocks, and "
    "look for NCCL_P2P_DISABLE, NCCL_ALGO or a limit on channels in the job's settings."
)


class Expectation(NamedTuple):
    gbytes_s: float
    source: str
    stated: bool = False
    crawling_gbytes_s: float = 0
    """Below this, jobs crawl whatever the server's design."""
    advice: str | None = None
    """What to check if no node stands out, where that is not the network."""


def _layout(group: Group, model: GpuModel) -> Layout:
    if len(group.requests) == 1:
        return Layout.ONE_NODE
    if model.spans_hosts and group.avoids_network:
        return Layout.ONE_DOMAIN
    return Layout.TWO_NODES if len(group.requests) == 2 else Layout.MANY_NODES


@per_snapshot
def _selected_ports(node: Node) -> dict[str, Port]:
    """Return the port on each rail that NCCL may use. Leaving a rail out is a finding of its own."""
    selected = set(map(str, node.nccl.ports(node.job)))
    return {rail: port for rail, port in node.rail_ports.items() if str(port) in selected}


def _rails_gbps(fabric: Fabric, node: Node) -> float:
    """Return the total rate of a node's rails, or of all its ports where the transport has them on no rail."""
    ports = _selected_ports(node).values() if fabric.rdma else node.job.rdma.ports
    return capacity_gbps(port for port in ports if fabric.hardware_rdma and transport_of(port) is fabric.transport)


def _of_hardware(fabric: Fabric, group: Group) -> Expectation | None:
    """Return the minimum that follows from a published figure, if the group is of whole servers of one known model."""
    models = {model_of(fabric.nodes[name].host.gpus) for name in group.requests}
    if group.request.backend != "nccl" or group.busbw is None or len(models) > 1 or not (model := models.pop()):
        return None
    layout, whole = _layout(group, model), all(item.local_ranks == model.per_node for item in group.requests.values())
    if not whole or not (figure := figure_for(model, layout)):
        return None
    rails_gbps = min(_rails_gbps(fabric, fabric.nodes[name]) for name in group.requests)
    if not (usual := figure.scaled(rails_gbps, group.sizes[-1].bytes, group.request.world_size)):
        return None
    rails = f" with {rails_gbps:g} Gb/s of rails each" if figure.rails_gbps else ""
    return Expectation(
        usual * _SHARE_OF_PUBLISHED,
        f"{model.title} GPUs {layout.value}{rails} should reach about {format_busbw(usual)}",
        crawling_gbytes_s=usual * _CRAWLING_SHARE_OF_PUBLISHED,
        advice=None if figure.rails_gbps else _WITHOUT_RAILS,
    )


def _measured_gbytes_s(fabric: Fabric, node: Node) -> list[float]:
    """Return what the rails of each of the node's cards carried in the bandwidth tests, from the least."""
    measured = (stats for rail in fabric.rails if (stats := BandwidthStats.of(fabric, rail)).proven)
    if not fabric.hardware_rdma:
        return sorted(stats.median_gbps / 8 for stats in measured)
    ports = _selected_ports(node)
    cards = grouped((card_of(ports[stats.rail.name]), stats) for stats in measured if stats.rail.name in ports)
    # Each port was measured alone, and those of a card share its slot.
    limits = {card: capacity_gbps(ports[stats.rail.name] for stats in own) or math.inf for card, own in cards.items()}
    return sorted(min(sum(stats.median_gbps for stats in own), limits[card]) / 8 for card, own in cards.items())


def _has_pcie_cards(node: Node) -> bool:
    """Return whether traffic between some of the node's GPUs crosses PCIe."""
    gpus = node.host.gpu_health.gpus if node.host.gpu_health and not model_of(node.host.gpus) else ()
    return any(not gpu.links_up or _PCIE_CARD.search(gpu.name) for gpu in gpus)


def _of_fabric(fabric: Fabric, group: Group) -> Expectation | None:
    """Return the configured minimum, or else a cautious one from the rails."""
    if len(group.requests) < 2 or group.busbw is None:
        return None
    nodes, nccl = [fabric.nodes[name] for name in group.requests], group.request.backend == "nccl"
    floor = nodes[0].settings.min_busbw_gbytes_s
    if floor and (nccl or all(map(runs_on_cpus, nodes))):
        return Expectation(floor, f"fabric_min_busbw_gbytes_s requires {format_busbw(floor)}", stated=True)
    if (fabric.hardware_rdma and not nccl) or group.sizes[-1].bytes < BYTES_PER_RANK * group.request.world_size:
        return None
    if fabric.transport.libfabric_provider:
        return Expectation(*least_busbw(fabric, group))
    cards = _measured_gbytes_s(fabric, nodes[0])
    # A GPU drives one card.
    driven = min(request.local_ranks for request in group.requests.values()) if fabric.hardware_rdma else 1
    share = _SHARE_OF_RAILS if fabric.hardware_rdma else _SHARE_OF_A_RAIL_IN_SOFTWARE
    if driven > 1 and any(map(_has_pcie_cards, nodes)):
        driven, share = 1, _SHARE_OF_A_RAIL_OVER_PCIE
    if not (carried := sum(cards[:driven])):
        return None
    return Expectation(carried * share, f"the rails were measured to carry {format_busbw(carried)}")


def expectation(fabric: Fabric, group: Group) -> Expectation | None:
    """Return the minimum bus bandwidth for a group and its source, or None if there is none."""
    general = _of_fabric(fabric, group)
    if (general and general.stated) or not (known := _of_hardware(fabric, group)):
        return general
    if general and general.gbytes_s > known.gbytes_s:
        return general._replace(crawling_gbytes_s=known.crawling_gbytes_s)
    return known
