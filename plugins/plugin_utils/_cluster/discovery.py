"""Find a fabric's rails when `fabric_networks` does not give them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ...module_utils._model.snapshot import Address, Port, Snapshot
from .._common.addresses import ip, network
from .._common.text import grouped, join_names, unique
from .._config.rails import Rail
from .._config.transports import SOFT_ROCE, Transport, transport_of
from .link_local import link_local_rails
from .nccl import Nccl
from .rail_candidates import Candidate, Kind, devices_of, group_sightings, sightings_of, unplugged_interfaces
from .rail_evidence import Shortlist, best_kind, weigh

# A subnet with no more addresses than this is one port's link to its switch.
_POINT_TO_POINT = 4


@dataclass(frozen=True)
class Discovery:
    rails: tuple[Rail, ...]
    doubt: str | None
    """Why this is only a guess, which provisioning must not act on."""
    skipped: tuple[str, ...] = ()
    """Ports that may be rails too, and so make a run incomplete."""
    left_out: tuple[str, ...] = ()
    """The ports that are no rails, each group with the evidence for that."""
    for_inventory: tuple[Rail, ...] = ()
    """The rails in a form that fits further nodes too, where that differs."""

    def as_variable(self) -> list[Any]:
        """Return the rails as a value for `fabric_networks`."""
        return [
            rail.cidrs[0]
            if len(rail.cidrs) == 1 and not rail.devices
            else {"name": rail.name, "cidrs": list(rail.cidrs), "devices": list(rail.devices)}
            for rail in self.for_inventory or self.rails
        ]


def _sort_key(candidate: Candidate) -> tuple[Any, ...]:
    starts = sorted((network(cidr).version, int(network(cidr).network_address)) for cidr in candidate.cidrs)
    return starts[:1], len(candidate.seen[0].device), candidate.seen[0].device


def _for_inventory(rails: tuple[Rail, ...], chosen: list[Candidate]) -> Iterator[Rail]:
    """Yield the rails, a routed one by its devices alone: the next node or rack will bring a subnet of its own."""
    users = Counter(device for item in chosen for device in item.devices)
    for rail, item in zip(rails, chosen, strict=True):
        routed = len(rail.cidrs) > 1 or any(network(cidr).num_addresses <= _POINT_TO_POINT for cidr in rail.cidrs)
        distinct = all(users[device] == 1 for device in item.devices)
        yield Rail(rail.name, devices=devices_of([item])) if routed and distinct else rail


def _may_be_rail(candidate: Candidate, best: Kind) -> bool:
    infiniband, rate_gbps = candidate.kind
    # Soft-RoCE gives every port the same rate.
    soft = any(item.port and transport_of(item.port) is SOFT_ROCE for item in candidate.seen)
    return infiniband == best.infiniband and rate_gbps in (0, best.rate_gbps) and not (candidate.management and soft)


def _is_cut_off(candidate: Candidate, nodes: int, unplugged: Counter[str]) -> bool:
    """Return whether all the nodes that lack it have its interface, without a carrier."""
    return 0 < nodes - len(candidate.nodes) <= sum(unplugged[name] for name in candidate.devices)


def _missed_rails(snapshot: Snapshot, nccl: Nccl, found: set[str], rails: set[str], uneven: bool) -> Iterator[str]:
    """Yield the node's ports that are not among the rails, although a GPU lacks one and they seem meant for it.

    That is how a rail looks when its only switch has failed or slowed down. `found` has the ports in use on any node.
    """
    roles, ports = snapshot.host.device_roles, snapshot.job.rdma.ports
    ports = tuple(port for port in ports if not (port.device in roles and roles[port.device].manages_nvswitches))
    near = {str(port): set(roles[port.device].near_gpus) for port in ports if port.device in roles}
    served = {gpu for name, gpus in near.items() if name in rails for gpu in gpus}
    layers = {port.link_layer for port in ports if str(port) in rails}
    idle = {gpu for name, gpus in near.items() if name not in found for gpu in gpus}

    def is_meant_for_a_gpu(port: Port) -> bool:
        gpus, alike = near.get(str(port), set()), port.link_layer in layers
        if uneven and (gpus if served else alike):
            return True
        if str(port) in found:
            return False
        named, active = nccl.names_port(port), port.state == "ACTIVE"
        if served:
            return bool(gpus if named else gpus - served) and nccl.selects_port(port) and (alike or active)
        # The ports beside the GPUs are all out of use, so what is left is likely for storage.
        all_idle = bool(gpus) and len(idle) == len(snapshot.host.gpus.on_bus)
        return all_idle or (named and (active or len(rails) < len(snapshot.host.gpus.on_bus)))

    return (str(port) for port in ports if str(port) not in rails and is_meant_for_a_gpu(port))


def _naming_conflict(snapshots: Mapping[str, Snapshot], candidates: list[Candidate]) -> str | None:
    """Return why the devices' names cannot tell the rails apart, if whole nodes number their adapters differently."""
    nodes = grouped(
        (frozenset(device for device, role in snapshot.host.device_roles.items() if role.near_gpus), node)
        for node, snapshot in snapshots.items()
    )
    most = max(map(len, nodes), default=0)
    whole = sorted((names for names in nodes if len(names) == most), key=lambda names: -len(nodes[names]))
    by_name = {seen.port.device for item in candidates if item.by_device for seen in item.seen if seen.port}
    for names in whole[1:]:
        if names & whole[0] and (odd := sorted((names - whole[0]) & by_name)):
            return f"{odd[0]} is beside a GPU on {join_names(nodes[names])}, but not on {join_names(nodes[whole[0]])}"
    return None


def _choose(shortlist: Shortlist, nodes: int, rdma: bool) -> tuple[list[Candidate], str | None]:
    """Return the rails among what the evidence has left, and the doubt about them."""
    left = shortlist.candidates
    candidates = [item for item in left if not item.management or item in shortlist.confirmed] or left
    common = [item for item in candidates if 2 * len(item.nodes) >= nodes or item in shortlist.confirmed] or candidates
    best = best_kind(common)
    alike = [item for item in common if item.kind == best]
    working = [item for item in alike if item.active] or alike
    chosen = [item for item in common if item in working or item in shortlist.confirmed]
    if others := devices_of(item for item in candidates if item.kind != best and item not in chosen):
        doubt: str | None = f"only the fastest kind of RDMA port was selected, which leaves out {', '.join(others)}"
    elif any(len(item.nodes) < nodes for item in candidates):
        doubt = "the nodes do not all have the same networks"
    elif not rdma and len(chosen) > 1:
        doubt = "the nodes share several networks, and any of them may be for storage"
    else:
        doubt = shortlist.doubt or shortlist.surplus_doubt(chosen)
    return sorted(chosen, key=_sort_key), doubt


def has_rdma(snapshots: Collection[Snapshot], transport: Transport | None) -> bool:
    """Return whether the rails are to be looked for among RDMA ports."""
    has_ports = any(snapshot.job.rdma.ports for snapshot in snapshots)
    has_adapters = any(snapshot.job.rdma.adapters for snapshot in snapshots)
    return (transport.offloaded or (transport.rdma and has_ports)) if transport else has_ports or has_adapters


def discover(
    snapshots: Mapping[str, Snapshot],
    nccl: Mapping[str, Nccl],
    management: Mapping[str, Address | None],
    transport: Transport | None,
    in_pod_network: Collection[str] = (),
) -> Discovery:
    """Find the rails from each node's snapshot, NCCL settings and management address."""
    rdma = has_rdma(snapshots.values(), transport)
    link_local = link_local_rails(snapshots, management)
    per_node = (
        sightings_of(node, seen, nccl[node], management[node], rdma, link_local, node in in_pod_network)
        for node, seen in snapshots.items()
    )
    sightings = list(chain.from_iterable(per_node))
    owners = Counter(ip(item.address.ip) for item in sightings if item.address and not item.port)
    # An address that every node has, such as a BMC's USB link, leads nowhere.
    everywhere = {address for address, count in owners.items() if 1 < count == len(snapshots)}
    sightings = [item for item in sightings if not item.address or ip(item.address.ip) not in everywhere]
    unplugged = Counter(name for snapshot in snapshots.values() for name in unplugged_interfaces(snapshot))
    found = [item for item in group_sightings(sightings, len(snapshots), unplugged) if not item.disabled]
    counts = (len(seen.host.gpus.on_bus) or seen.job.software.gpus_visible for seen in snapshots.values())
    shortlist = weigh(found, max(counts, default=0), transport) if rdma else Shortlist(found, gpus=0)
    if not shortlist.candidates:
        return Discovery((), f"no {'RDMA port with a link' if rdma else 'subnet that the nodes share'} was found")

    if conflict := _naming_conflict(snapshots, shortlist.candidates):
        return Discovery((), f"{conflict}, so each kind of node needs its own list of rails")
    chosen, doubt = _choose(shortlist, len(snapshots), rdma)
    rest = [item for item in shortlist.candidates if item not in chosen]
    if rdma:
        in_use, on_rails, uneven = set(devices_of(found)), set(devices_of(chosen)), shortlist.is_uneven(chosen)
        each = (_missed_rails(own, nccl[node], in_use, on_rails, uneven) for node, own in snapshots.items())
        missed = (name for name, count in Counter(chain.from_iterable(each)).items() if 2 * count > len(snapshots))
        best, managing = best_kind(chosen), devices_of(item for item in found if item.management)
        alike = [item for item in rest if _may_be_rail(item, best)]
        suspects = devices_of([*shortlist.suspects, *shortlist.rivals_of(chosen), *alike])
        skipped = unique([*suspects, *(name for name in missed if name not in managing)])
    else:
        skipped = devices_of(item for item in rest if not item.active or _is_cut_off(item, len(snapshots), unplugged))
    rails = tuple(item.rail(f"rail{index}") for index, item in enumerate(chosen))
    left_out = tuple(f"{join_names(devices_of(items), most=16)}: {why}" for why, items in shortlist.left_out.items())
    return Discovery(rails, doubt, skipped, left_out, tuple(_for_inventory(rails, chosen)))
