"""Group the nodes' ports and addresses into the networks that may be rails."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ...module_utils._model.device_roles import DeviceRole
from ...module_utils._model.snapshot import Address, Interface, Port, Snapshot
from .._common.addresses import node_local_kind, subnet
from .._config.rails import Rail
from .nccl import Nccl

_NO_ROLE = DeviceRole()


class Kind(NamedTuple):
    infiniband: bool
    rate_gbps: float


@dataclass(frozen=True)
class Sighting:
    """A port or an address that one node has."""

    node: str
    port: Port | None
    address: Address | None
    management: bool
    has_gateway: bool
    interface: Interface | None = None
    """Without RDMA, the interface stands for the port."""
    role: DeviceRole = _NO_ROLE
    selected: bool = False
    """Whether NCCL_IB_HCA is set, and selects the port."""
    named: bool = False
    """Whether it does so by the device's whole name."""
    mount: str | None = None
    """A mount point whose server is reached over the port's subnet."""

    @property
    def active(self) -> bool:
        return self.port.state == "ACTIVE" if self.port else bool(self.interface and self.interface.running)

    @property
    def device(self) -> str:
        return str(self.port or (self.address and self.address.interface))


@dataclass(eq=False)
class Candidate:
    """Ports or addresses of several nodes that may form a rail. Cached values are read only once it is complete."""

    by_device: bool
    """Its subnets do not distinguish it, so its devices' names do."""
    seen: list[Sighting] = field(default_factory=list)

    @property
    def nodes(self) -> set[str]:
        return {item.node for item in self.seen}

    @property
    def cidrs(self) -> set[str]:
        return {subnet(item.address) for item in self.seen if item.address}

    @property
    def devices(self) -> set[str]:
        return {item.device for item in self.seen}

    @property
    def slots(self) -> set[str]:
        """Its device names and PCI addresses. Names may differ between nodes where PCI addresses do not."""
        return self.devices | {f"{port.pci.address} {port.number}" for port in self._ports if port.pci}

    @property
    def _ports(self) -> list[Port]:
        return [item.port for item in self.seen if item.port]

    def _on_most(self, values: Iterable[object]) -> bool:
        return 2 * sum(map(bool, values)) > len(self.seen)

    @cached_property
    def management(self) -> bool:
        return self._on_most(item.management for item in self.seen)

    @cached_property
    def selected(self) -> bool:
        return self._on_most(item.selected for item in self.seen)

    @cached_property
    def named(self) -> bool:
        return self._on_most(item.named for item in self.seen)

    @cached_property
    def near_gpus(self) -> set[tuple[str, str]]:
        """Each node with each GPU that shares a PCIe switch with its port."""
        return {(item.node, gpu) for item in self.seen for gpu in item.role.near_gpus}

    @property
    def manages_nvswitches(self) -> bool:
        return self._on_most(item.role.manages_nvswitches for item in self.seen)

    @cached_property
    def mount(self) -> str | None:
        return next((item.mount for item in self.seen if item.mount), None)

    @property
    def has_other_use(self) -> bool:
        return self.management or bool(self.mount)

    @property
    def has_pcie_link(self) -> bool:
        """Whether it shows one on any node. A virtual function does not."""
        return any(port.pci for port in self._ports)

    @property
    def link_layer(self) -> str | None:
        layers = Counter(port.link_layer for port in self._ports)
        return max(layers, key=layers.__getitem__, default=None)

    @property
    def active(self) -> bool:
        return any(item.active for item in self.seen)

    @property
    def disabled(self) -> bool:
        """Whether every node has its interface administratively down, as a spare one is."""
        return all(item.interface and not item.interface.up for item in self.seen)

    @cached_property
    def kind(self) -> Kind:
        """Whether it is InfiniBand, and its rate. A port without a link shows a rate that means nothing."""
        rates = (port.rate_gbps or 0 for port in self._ports if port.physical_state == "LinkUp")
        return Kind(any(port.link_layer == "InfiniBand" for port in self._ports), max(rates, default=0))

    @property
    def stray(self) -> bool:
        """One node's own subnet with no gateway, which suggests a mistyped address."""
        return len(self.seen) == 1 and bool(self.cidrs) and not self.seen[0].has_gateway

    def rail(self, name: str) -> Rail:
        return Rail(name, tuple(sorted(self.cidrs)), tuple(sorted(self.devices)) if self.by_device else ())


def sightings_of(
    node: str,
    snapshot: Snapshot,
    nccl: Nccl,
    management: Address | None,
    rdma: bool,
    link_local: set[Address],
    in_pod_network: bool,
) -> list[Sighting]:
    """Return each port in use, or without RDMA each interface, with its first address.

    One that is down is still on its rail if it has its address. In a pod's network, a link is all that shows of the
    node's use of a port.
    """
    view = snapshot.job.network
    with_gateway = {route.interface for route in view.routes if route.gateway}

    def sighting(port: Port | None, address: Address | None) -> Sighting:
        if not address:
            return Sighting(node, port, None, management=False, has_gateway=False)
        interface = None if port else view.interfaces[address.interface]
        return Sighting(node, port, address, address == management, address.interface in with_gateway, interface)

    addresses = [item for item in view.addresses if not node_local_kind(item, link_local)]
    if not rdma:
        firsts = {item.interface: item for item in addresses[::-1]}
        return [sighting(None, item) for item in firsts.values()]
    mounts = snapshot.host.storage_mounts
    storage = {subnet(item): mounts[item.interface] for item in addresses if item.interface in mounts}
    found = []
    for port in snapshot.job.rdma.ports:
        address = next((item for item in addresses if item.interface in port.interfaces), None)
        if address or ((in_pod_network or port.link_layer == "InfiniBand") and port.physical_state == "LinkUp"):
            role = snapshot.host.device_roles.get(port.device, _NO_ROLE)
            selected = bool(nccl.text("NCCL_IB_HCA")) and nccl.selects_port(port)
            mount = storage.get(subnet(address)) if address else None
            plain = sighting(port, address)
            found.append(replace(plain, role=role, selected=selected, named=nccl.names_port(port), mount=mount))
    return found


def unplugged_interfaces(snapshot: Snapshot) -> set[str]:
    """Return the interfaces that have no carrier and no address. Network managers remove it when the carrier goes."""
    view = snapshot.job.network
    addressed = {item.interface for item in view.addresses if not node_local_kind(item)}
    return {name for name, item in view.interfaces.items() if item.up and not item.running} - addressed


def group_sightings(sightings: list[Sighting], nodes: int, unplugged: Counter[str]) -> list[Candidate]:
    """Group the sightings into possible rails.

    A subnet that nodes share is a rail, and so is one node's if that interface is `unplugged` on all the others.
    Where subnets do not tell rails apart, the devices' names do.
    """
    per_node = Counter((item.node, subnet(item.address)) for item in sightings if item.address)
    shared = Counter(cidr for _node, cidr in per_node)
    crowded = {cidr for (_node, cidr), count in per_node.items() if count > 1}
    candidates: dict[str, Candidate] = {}
    for item in sightings:
        cidr = subnet(item.address) if item.address else None
        last_left = item.interface and not item.has_gateway and unplugged[item.device] == nodes - 1
        if cidr and (shared[cidr] >= min(nodes, 2) or last_left) and not (item.port and cidr in crowded):
            candidates.setdefault(cidr, Candidate(by_device=False)).seen.append(item)
        elif item.port:
            candidates.setdefault(item.device, Candidate(by_device=True)).seen.append(item)
    return _join(candidates.values())


def _join(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Merge candidates that different nodes have in the same slot, as with one subnet per rack."""
    joined: list[Candidate] = []
    for item in candidates:
        matching = (old for old in joined if old.slots & item.slots and not old.nodes & item.nodes)
        if rail := next((old for old in matching if not old.stray and not item.stray), None):
            rail.seen += item.seen
            rail.by_device |= item.by_device
        else:
            joined.append(item)
    return joined


def devices_of(candidates: Iterable[Candidate]) -> tuple[str, ...]:
    return tuple(sorted({device for item in candidates for device in item.devices}, key=lambda name: (len(name), name)))
