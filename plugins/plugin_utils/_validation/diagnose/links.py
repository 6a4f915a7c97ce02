"""Whether each node has each rail at all, with a link and an address of its own."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.snapshot import Interface
from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.addresses import literal, why_private, within
from ..._common.text import join_names
from ..._findings.finding import ALL_TRAFFIC, Fault, Finding, Step, on_node
from .majority import majority
from .rdma_stack import missing_driver

PORT_DOWN = Fault(
    "port-down",
    check="node",
    meaning="A rail's interface or RDMA port has no link. Ports that are not on a rail are not judged.",
    fix="Bring the interface up, or check the cable and the switch port.",
    jobs_see="NET/IB : No device found.; connect to ADDRESS returned No route to host",
    blocks=ALL_TRAFFIC,
)
SUBNET_MANAGER_MISSING = Fault(
    "subnet-manager-missing",
    check="node",
    meaning="An InfiniBand port has a link, but no subnet manager has configured it.",
    fix="Start a subnet manager on a switch, or name a node in `opensm_hosts`.",
    jobs_see="Port number 1 state is Init",
    blocks=ALL_TRAFFIC,
    scope="fabric",
)
RAIL_MISSING = Fault(
    "rail-missing",
    check="node",
    meaning="The node has no interface or port for a rail that other nodes have.",
    fix="Find out why the adapter or interface is gone.",
    blocks=ALL_TRAFFIC,
)
ADDRESS_MISSING = Fault(
    "address-missing",
    check="node",
    meaning="The node has no address on a rail.",
    fix="Give the rail's interface an address, by hand or with the role `fabric_links`.",
    jobs_see="connect to ADDRESS failed : Network is unreachable",
    blocks=ALL_TRAFFIC,
)
ADDRESS_DUPLICATE = Fault(
    "address-duplicate",
    check="node",
    meaning="Two nodes have the same address on a rail.",
    fix="Give one of them another address.",
    jobs_see="Connection refused",
    blocks=ALL_TRAFFIC,
)

KEEP_LINKS = Step(
    "To have that last, put it in the node's network configuration, or let site.yml --tags links do so: "
    "set fabric_links_enabled, with the MTU in fabric_networks and the address in fabric_links_addresses."
)


def _likely_interface(node: Node, place: Attachment, peers: list[Attachment]) -> Interface | None:
    """Without its address, a rail's interface is the one that the peers' is named like, or the only one left over."""
    view = node.job.network
    names = {index: peer.interface.name for index, peer in enumerate(peers) if peer.interface}
    if place.interface or not names or not place.rail.cidrs:
        return place.interface
    taken = {other.interface.name for other in node.rails.values() if other.interface}
    if (name := majority(names)[0]) in view.interfaces and name not in taken:
        return view.interfaces[name]
    addressed = {item.interface for item in view.addresses if why_private(item) != "link-local"}
    mtus = {peer.interface.mtu for peer in peers if peer.interface}
    spare = [
        item for item in view.interfaces.values() if item.name not in addressed and item.mtu in mtus and item.running
    ]
    return spare[0] if len(spare) == 1 else None


def _port_down(node: Node, place: Attachment, name: str, state: str, step: Step | None = None) -> Finding:
    step = step or Step(f"Have the cable and the switch port of {name} on {node.name} checked.")
    return Finding(PORT_DOWN, (node.name,), f"{name} on {node.name} is {state}.", (step,), rail=place.rail.name)


def _link(node: Node, place: Attachment, interface: Interface | None) -> Finding | None:
    port = place.port
    if port and port.link_layer == "InfiniBand" and port.state != "ACTIVE" and port.physical_state == "LinkUp":
        summary = f"{port} on {node.name} has a link, but is {port.state} and not ACTIVE."
        step = Step("Start a subnet manager: in one switch, or with a node in opensm_hosts and --tags drivers.")
        return Finding(SUBNET_MANAGER_MISSING, (node.name,), summary, (step,), rail=place.rail.name)
    # An InfiniBand port works for NCCL whatever the state of its IPoIB interface.
    needed = interface if place.address or place.rail.cidrs or not port or port.link_layer != "InfiniBand" else None
    if needed and not needed.up:
        step = on_node(node.name, "Bring the interface up.", "ip", "link", "set", "dev", needed.name, "up")
        return _port_down(node, place, needed.name, "switched off", step)
    if port and port.state != "ACTIVE":
        return _port_down(node, place, str(port), f"{port.state}, {port.physical_state}")
    if needed and not needed.running:
        return _port_down(node, place, needed.name, "up, but has no carrier")
    return None


def _restore_address(node: Node, place: Attachment, interface: str, peers: list[Attachment]) -> list[Step]:
    """The command that gives back the address that provisioning saw, if it saw one."""
    address = literal(node.job.names.provisioned.get(place.rail.name, ""))
    lengths = {peer.address.prefix_length for peer in peers if peer.address}
    if not address or len(lengths) != 1 or (place.rail.cidrs and not within(address, place.rail.cidrs)):
        return []
    text = "Give it back the address that /etc/hosts has for it."
    return [
        on_node(node.name, text, "ip", "address", "add", f"{address}/{lengths.pop()}", "dev", interface),
        KEEP_LINKS,
    ]


def _duplicate(fabric: Fabric, node: Node, place: Attachment, peers: list[Attachment]) -> Finding | None:
    if not (address := place.address) or len(owners := fabric.owners[address.ip]) == 1:
        return None
    rail, summary = place.rail.name, f"{join_names(owners)} have the same address, {address.ip}."
    rightful = [name for name in owners if fabric.nodes[name].job.names.provisioned.get(rail) == address.ip]
    if rightful == [node.name]:
        return None
    if len(rightful) == 1 and (restore := _restore_address(node, place, address.interface, peers)):
        taken = (f"{address.ip}/{address.prefix_length}", "dev", address.interface)
        drop = on_node(node.name, f"Take {rightful[0]}'s address off.", "ip", "address", "del", *taken, disruptive=True)
        return Finding(
            ADDRESS_DUPLICATE,
            (node.name,),
            summary,
            (drop, *restore),
            rail=rail,
            affected=tuple(rightful),
            blocks_affected=True,
        )
    step = Step(f"Give all but one of {join_names(owners)} another address than {address.ip}.")
    return Finding(ADDRESS_DUPLICATE, tuple(owners), summary, (step,), rail=rail)


def _absent(
    fabric: Fabric, node: Node, place: Attachment, interface: Interface | None, peers: list[Attachment]
) -> Finding | None:
    rail = place.rail
    if place.address or (not rail.cidrs and place.port and place.port.link_layer == "InfiniBand"):
        return None
    where = join_names(rail.cidrs) or join_names(rail.devices)
    if not interface and missing_driver(fabric, node, place):
        return None
    having = sum(bool(peer.interface or peer.port) for peer in peers)
    if not interface and not place.port and having:
        summary = f"{node.name} has nothing on {where}, which {having} of {len(peers)} nodes have."
        step = Step(f"Find {node.name}'s adapter for {rail.name}: look for it in lspci, and for its errors in dmesg.")
        return Finding(RAIL_MISSING, (node.name,), summary, (step,), rail=rail.name)
    name = interface.name if interface else "the rail's interface"
    steps = _restore_address(node, place, name, peers) if interface else []
    steps = steps or [
        Step(f"Give {name} on {node.name} an address for {where}, or correct fabric_networks."),
        KEEP_LINKS,
    ]
    return Finding(
        ADDRESS_MISSING, (node.name,), f"{node.name} has no address for {where}.", tuple(steps), rail=rail.name
    )


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for rail in fabric.rails:
        peers = [node.rails[rail.name] for node in fabric.nodes.values()]
        for node in fabric.nodes.values():
            place = node.rails[rail.name]
            interface = place.interface or _likely_interface(node, place, peers)
            absent = _link(node, place, interface) or _absent(fabric, node, place, interface, peers)
            if finding := absent or _duplicate(fabric, node, place, peers):
                yield finding
