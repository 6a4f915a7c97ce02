"""Which rails plain TCP can use.

A queue pair is routed by its own port. torch's store, NCCL's bootstrap and Gloo connect without binding a source
address, so only the main routing table serves them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...module_utils._model.snapshot import Address
from .._common.addresses import as_number, ip, network, subnet, within
from .._common.text import grouped
from .topology import Fabric, Node, per_fabric, per_snapshot

MAIN_TABLE = 254


class _Entry(NamedTuple):
    version: int
    addresses: range
    interface: str | None


class _Routing(NamedTuple):
    main_table: list[_Entry]
    """In the order in which the kernel tries its routes."""
    shared: dict[str, list[Address]]
    """The addresses of all rails in the same subnet, for each rail that shares one."""


@functools.cache
def _entry(destination: str, interface: str | None) -> _Entry:
    block = network(destination)
    return _Entry(block.version, range(int(block[0]), int(block[-1]) + 1), interface)


@per_snapshot
def _routing(node: Node) -> _Routing:
    view = node.job.network
    routes = sorted((route for route in view.routes if route.table == MAIN_TABLE), key=lambda route: route.metric)
    entries = [_entry(route.destination, route.interface if route.kind == "unicast" else None) for route in routes]
    # A snapshot keeps only the widest routes, which may leave out an interface's own.
    listed = {route.interface for route in view.routes}
    entries += [_entry(subnet(item), item.interface) for item in view.addresses if item.interface not in listed]
    entries.sort(key=lambda entry: entry.addresses.stop - entry.addresses.start)
    addresses = {rail: item.address for rail, item in node.rails.items() if item.address}
    members = grouped((subnet(address), address) for address in addresses.values())
    shared = {rail: own for rail, address in addresses.items() if len(own := members[subnet(address)]) > 1}
    return _Routing(entries, shared)


def _egress(node: Node, target: str) -> str | None:
    """Return the interface that the main table gives for an address."""
    version, number = as_number(target)
    for entry in _routing(node).main_table:
        if number in entry.addresses and entry.version == version:
            return entry.interface
    return None


def sharing_subnet(node: Node, rail: str) -> list[Address]:
    """Return the node's addresses on all rails in this rail's subnet, or nothing if the rail has it to itself."""
    return _routing(node).shared.get(rail, [])


def strays(address: Address) -> bool:
    """Return whether packets from this address leave through another interface in the same subnet."""
    return address.leaves_by not in (None, address.interface)


def is_port_routed(node: Node, rail: str) -> bool:
    """Return whether the probes found that only packets bound to the rail's port leave through it."""
    return node.record.path_results is not None and rail in node.record.path_results.port_routed


def why_untestable(node: Node, rail: str, protocol: str) -> str | None:
    """Return why tcp or rdma_cm would not test this rail of an RDMA fabric, although its queue pairs can work."""
    attachment, shared = node.rails[rail], sharing_subnet(node, rail)
    takes_another_port = shared and attachment.address and strays(attachment.address)
    if protocol == "tcp" and (takes_another_port or is_port_routed(node, rail)):
        return "on some rails only RDMA is routed through the rail's own port"
    if protocol == "rdma_cm" and attachment.on_infiniband:
        interfaces = node.job.network.interfaces
        if any(strays(item) or (ip(item.ip).version == 4 and interfaces[item.interface].arp_flux) for item in shared):
            return "the IPoIB interfaces share a subnet, so an address may resolve to any port"
    return None


def connects(node: Node, rail: str, target: str) -> bool:
    """Return whether a connection that binds no source address reaches the target over the rail's network."""
    if not (own := node.rails[rail].address):
        return False
    # Without source rules, the order in which the ports came up decides, and a reboot can change it.
    if shared := sharing_subnet(node, rail):
        return not any(map(strays, shared)) and _egress(node, target) in {item.interface for item in shared}
    return _egress(node, target) == own.interface


def has_port_route(node: Node, rail: str, target: str) -> bool:
    """Return whether any table has a route to the target over the rail's port, whether or not plain TCP takes it."""
    if not (own := node.rails[rail].address):
        return False
    # A route with several next hops names no interface.
    routes = (item for item in node.job.network.routes if item.kind == "unicast")
    networks = [item.destination for item in routes if item.interface in (own.interface, None)]
    return within(target, [*networks, subnet(own)] if sharing_subnet(node, rail) else networks)


def stand_ins(own: Address, cidrs: Iterable[str]) -> list[str]:
    """Return an address that a peer could have, for each of the networks that has room for peers."""
    blocks = map(network, cidrs)
    return [str(block[-2]) for block in blocks if block.num_addresses > 2 and block.version == ip(own.ip).version]


def connects_alone(node: Node, rail: str, own: Address) -> bool:
    """Judge a rail with no peer to look at: by its networks, and by whether a route through its gateway is in use."""
    reaches = functools.partial(connects, node, rail)
    routes = (route for route in node.job.network.routes if route.gateway and route.interface == own.interface)
    if targets := stand_ins(own, (subnet(own), *node.rails[rail].rail.cidrs)):
        return all(map(reaches, targets))
    return any(map(reaches, stand_ins(own, (route.destination for route in routes))))


def live_ends(nodes: Iterable[Node], rail: str) -> list[tuple[Node, Address]]:
    """Return each node whose interface on the rail is up, with its address there."""
    attached = ((node, node.rails[rail]) for node in nodes)
    return [(node, item.address) for node, item in attached if item.address and item.interface and item.interface.up]


def _samples(nodes: Sequence[Node], rail: str) -> Iterator[bool]:
    """Yield whether each node connects to a near and a far peer, and to and from the first node."""
    ends = live_ends(nodes, rail)
    if len(ends) == 1:
        yield connects_alone(ends[0][0], rail, ends[0][1])
    for index, (node, own) in enumerate(ends if ends[1:] else ()):
        for other in {0, (index + 1) % len(ends), (index + len(ends) // 2) % len(ends)} - {index}:
            yield connects(node, rail, ends[other][1].ip)
        if index:
            yield connects(ends[0][0], rail, own.ip)


def carries_sockets(nodes: Sequence[Node], rail: str) -> bool:
    """Return whether these nodes reach each other's addresses on the rail without binding a source address."""
    return all(_samples(nodes, rail))


@per_fabric
def socket_rails(fabric: Fabric) -> list[str]:
    """Return the rails on which all nodes reach each other without binding a source address."""
    nodes = list(fabric.nodes.values())
    return [rail.name for rail in fabric.rails if carries_sockets(nodes, rail.name)]
