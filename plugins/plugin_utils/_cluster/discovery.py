"""Guess a fabric's rails when `fabric_networks` does not give them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._model.snapshot import Address, Port, Snapshot
from .addresses import ip, network, subnet, why_private, working_addresses
from .settings import Rail


@dataclass(frozen=True)
class Discovery:
    rails: tuple[Rail, ...]
    doubt: str | None
    """Why this is only a guess, which provisioning must not act on."""
    passed_over: tuple[str, ...] = ()
    """Networks as fast as the rails that too few nodes have. Each may be a rail that is broken on the others."""

    def as_variable(self) -> list[Any]:
        return [
            rail.cidrs[0]
            if len(rail.cidrs) == 1 and not rail.devices
            else {"name": rail.name, "cidrs": list(rail.cidrs), "devices": list(rail.devices)}
            for rail in self.rails
        ]


@dataclass
class _Candidate:
    nodes: set[str] = field(default_factory=set)
    cidrs: set[str] = field(default_factory=set)
    device: str | None = None
    places: set[str] = field(default_factory=set)
    """The names of the ports or interfaces where it was seen."""
    infiniband: bool = False
    rate_gbps: float = 0
    management: bool = False


@dataclass(frozen=True)
class _Sighting:
    node: str
    port: Port | None
    address: Address | None


def _sightings(node: str, snapshot: Snapshot, rdma: bool) -> list[_Sighting]:
    """One for each active port, or without RDMA for each interface, with its first address."""
    addresses = working_addresses(snapshot.job.network)
    if not rdma:
        return [_Sighting(node, None, item) for item in {item.interface: item for item in addresses[::-1]}.values()]
    found = []
    # A port that is down is still on its rail if it has its address.
    addresses = [item for item in snapshot.job.network.addresses if not why_private(item)]
    active = any(port.state == "ACTIVE" and port.link_layer == "InfiniBand" for port in snapshot.job.rdma.ports)
    for port in snapshot.job.rdma.ports:
        address = next((item for item in addresses if item.interface in port.interfaces), None)
        in_use = port.state == "ACTIVE" or (port.physical_state == "LinkUp" and not active)
        if address or (port.link_layer == "InfiniBand" and in_use):
            found.append(_Sighting(node, port, address))
    return found


def _candidates(sightings: list[_Sighting], nodes: int, management: Mapping[str, Address | None]) -> list[_Candidate]:
    """A subnet that nodes share is a rail. Where subnets do not tell rails apart, the devices' names do."""
    per_node = Counter((item.node, subnet(item.address)) for item in sightings if item.address)
    shared = Counter(cidr for _node, cidr in per_node)
    crowded = {cidr for (_node, cidr), count in per_node.items() if count > 1}
    candidates: dict[str, _Candidate] = defaultdict(_Candidate)
    for item in sightings:
        cidr = subnet(item.address) if item.address else None
        if cidr and shared[cidr] >= min(nodes, 2) and not (item.port and cidr in crowded):
            candidate = candidates[cidr]
        elif item.port:
            candidate = candidates[str(item.port)]
            candidate.device = str(item.port)
        else:
            continue
        candidate.nodes.add(item.node)
        candidate.places.add(str(item.port or (item.address and item.address.interface)))
        candidate.cidrs.update([cidr] if cidr else [])
        candidate.management |= item.address is not None and item.address == management[item.node]
        if item.port:
            candidate.infiniband |= item.port.link_layer == "InfiniBand"
            candidate.rate_gbps = max(candidate.rate_gbps, item.port.rate_gbps or 0)
    return _join_routed(candidates.values())


def _join_routed(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Subnets that different nodes have on the same port are one routed rail, as with a subnet for each rack."""
    joined: list[_Candidate] = []
    for item in candidates:
        if rail := next((old for old in joined if old.places == item.places and not old.nodes & item.nodes), None):
            rail.nodes |= item.nodes
            rail.cidrs |= item.cidrs
            rail.management |= item.management
            rail.rate_gbps = max(rail.rate_gbps, item.rate_gbps)
        else:
            joined.append(item)
    return joined


def _order(candidate: _Candidate) -> tuple[Any, ...]:
    starts = sorted((network(cidr).version, int(network(cidr).network_address)) for cidr in candidate.cidrs)
    return starts[:1], len(candidate.device or ""), candidate.device or ""


def discover(snapshots: Mapping[str, Snapshot], management: Mapping[str, Address | None], rdma: bool) -> Discovery:
    sightings = [item for node, snapshot in snapshots.items() for item in _sightings(node, snapshot, rdma)]
    owners = Counter(ip(item.address.ip) for item in sightings if item.address and not item.port)
    # An address that every node has, such as a BMC's USB link, leads nowhere.
    sightings = [
        item for item in sightings if not item.address or not 1 < owners[ip(item.address.ip)] == len(snapshots)
    ]
    candidates = _candidates(sightings, len(snapshots), management)
    candidates = [item for item in candidates if not item.management] or candidates
    if not candidates:
        return Discovery((), f"no {'RDMA port with a link' if rdma else 'subnet that the nodes share'} was found")

    best = max((item.infiniband, item.rate_gbps) for item in candidates)
    chosen = sorted((item for item in candidates if (item.infiniband, item.rate_gbps) == best), key=_order)
    common = [item for item in chosen if 2 * len(item.nodes) >= len(snapshots)] or chosen
    doubt = None
    if len(chosen) < len(candidates):
        slower = sorted({place for item in candidates if item not in chosen for place in item.places})
        doubt = f"only the fastest kind of RDMA port was taken, and not {', '.join(slower)}"
    elif any(len(item.nodes) < len(snapshots) for item in chosen):
        doubt = "the nodes do not all have the same networks"
    elif not rdma and len(chosen) > 1:
        doubt = "the nodes share several networks, and any of them may be for storage"
    rails = (
        Rail(f"rail{index}", tuple(sorted(item.cidrs)), (item.device,) if item.device else ())
        for index, item in enumerate(common)
    )
    rare = sorted({place for item in chosen if item not in common and rdma for place in item.places})
    return Discovery(tuple(rails), doubt, tuple(rare))
