"""Each node's link, address and MTU on each rail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .._cluster.layout import Attachment, Fabric, Node
from .._cluster.settings import Rail
from .finding import Finding, Step, listing, on_node


def _port_down(node: Node, place: Attachment, name: str, state: str, step: Step | None = None) -> Finding:
    step = step or Step(f"Have the cable and the switch port of {name} on {node.name} checked.")
    return Finding("port-down", (node.name,), f"{name} on {node.name} is {state}.", (step,), rail=place.rail.name)


def _link(node: Node, place: Attachment, usual_name: str | None) -> Finding | None:
    # A network manager takes the address away with the link, and then only the peers say which interface it was.
    interface = place.interface or node.job.network.interfaces.get(usual_name or "")
    port = place.port
    if port and port.link_layer == "InfiniBand" and port.state != "ACTIVE":
        if port.physical_state != "LinkUp":
            return _port_down(node, place, str(port), f"{port.state}, {port.physical_state}")
        summary = f"{port} on {node.name} has a link, but is {port.state} and not ACTIVE."
        step = Step("Start a subnet manager: turn it on in one switch, or run opensm on one node.")
        return Finding("subnet-manager-missing", (node.name,), summary, (step,), rail=place.rail.name)
    if interface and (place.address or place.rail.cidrs):
        if not interface.up:
            step = on_node(node.name, "Bring the interface up.", "ip", "link", "set", interface.name, "up")
            return _port_down(node, place, interface.name, "switched off", step)
        if not interface.running:
            return _port_down(node, place, interface.name, "up, but has no carrier")
    if port and port.state != "ACTIVE":
        return _port_down(node, place, str(port), f"{port.state}, {port.physical_state}")
    return None


def _address(fabric: Fabric, node: Node, place: Attachment, usual_name: str | None) -> Finding | None:
    rail = place.rail
    if place.address:
        owners = fabric.owners[place.address.ip]
        if len(owners) == 1:
            return None
        step = Step(f"Give all but one of {listing(owners)} another address than {place.address.ip}.")
        summary = f"{listing(owners)} have the same address, {place.address.ip}."
        return Finding("address-duplicate", tuple(owners), summary, (step,), rail=rail.name)
    if not rail.cidrs and place.port and place.port.link_layer == "InfiniBand":
        return None
    if not rail.cidrs and not place.interface and fabric.rdma:
        return None  # The device itself is missing, which the rules about drivers report.
    where = listing(rail.cidrs) or listing(rail.devices)
    interface = place.interface.name if place.interface else usual_name or "the rail's interface"
    step = Step(f"Give {interface} on {node.name} an address for {where}, in its network configuration.")
    return Finding("address-missing", (node.name,), f"{node.name} has no address for {where}.", (step,), rail=rail.name)


def _mtu(rail: Rail, nodes: list[Node]) -> Iterator[Finding]:
    interfaces = {node.name: place.interface for node in nodes if (place := node.rails[rail.name]).address}
    counts = Counter(interface.mtu for interface in interfaces.values() if interface)
    # In a tie the larger wins: a node falls back to the default MTU more often than it gains a raised one.
    wanted = rail.mtu or max(counts, key=lambda mtu: (counts[mtu], mtu), default=0)
    for name, interface in interfaces.items():
        if interface and interface.mtu != wanted:
            others = "fabric_networks says" if rail.mtu else f"{counts[wanted]} of {len(interfaces)} nodes have"
            text = "Set the MTU, and keep it in the node's network configuration."
            yield Finding(
                "mtu-mismatch",
                (name,),
                f"{interface.name} on {name} has MTU {interface.mtu}, where {others} {wanted}.",
                (on_node(name, text, "ip", "link", "set", interface.name, "mtu", wanted, disruptive=True),),
                rail=rail.name,
            )


def rules(fabric: Fabric) -> Iterator[Finding]:
    for rail in fabric.rails:
        places = {node: node.rails[rail.name] for node in fabric.nodes.values()}
        names = Counter(place.interface.name for place in places.values() if place.interface)
        usual_name = max(names, key=names.__getitem__, default=None)
        sound = []
        for node, place in places.items():
            if finding := _link(node, place, usual_name) or _address(fabric, node, place, usual_name):
                yield finding
            else:
                sound.append(node)
        yield from _mtu(rail, sound)
