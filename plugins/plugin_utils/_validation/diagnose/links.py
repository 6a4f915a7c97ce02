"""Whether each node has each rail at all, with a link and an address of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.snapshot import Interface
from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.addresses import ip, parse_ip_literal, within
from ..._common.text import join_names
from ..._findings.finding import Finding, Step, on_node, outage_fault
from .containers import CONTAINER_NETWORK
from .majority import majority
from .places import at_switch_port, its_switch_port
from .rdma_stack import RDMA_DEVICE_ACCESS, missing_driver, withheld_rails

PORT_DOWN = outage_fault(
    "port-down",
    meaning="A rail's interface or RDMA port has no link. Ports that are not on a rail are not checked.",
    fix="Bring the interface up, or check the cable and the switch port.",
    jobs_see="NET/IB : No device found.; connect to ADDRESS returned No route to host",
)
SUBNET_MANAGER_MISSING = outage_fault(
    "subnet-manager-missing",
    meaning="An InfiniBand port has a link, but no subnet manager has configured it.",
    fix="Start a subnet manager on a switch, or name a node in `opensm_hosts`.",
    jobs_see="Port number 1 state is Init",
    scope="fabric",
)
RAIL_MISSING = outage_fault(
    "rail-missing",
    meaning="The node has no interface or port for a rail that other nodes have.",
    fix="Find out why the NIC or interface is gone.",
)
ADDRESS_MISSING = outage_fault(
    "address-missing",
    meaning="The node has no address on a rail.",
    fix="Give the rail's interface an address, by hand or with the role `fabric_links`.",
    jobs_see="connect to ADDRESS failed : Network is unreachable",
)
ADDRESS_DUPLICATE = outage_fault(
    "address-duplicate",
    meaning="Two nodes have the same address on a rail.",
    fix="Give one of them another address.",
    jobs_see="Connection refused",
)

KEEP_LINKS = Step(
    "To make this permanent, put it in the node's network configuration, or run the playbook railyard.fabric.site "
    "with --tags links: set fabric_links_enabled, with the MTU in fabric_networks and the address in "
    "fabric_links_addresses."
)


def _likely_interface(node: Node, attachment: Attachment, peers: list[Attachment]) -> Interface | None:
    """Guess the interface of a rail that has lost its address.

    It is the one with the same name as the peers', or else the only one left over.
    """
    view = node.job.network
    names = {index: peer.interface.name for index, peer in enumerate(peers) if peer.interface}
    if not names or not attachment.rail.cidrs:
        return None
    taken = {other.interface.name for other in node.rails.values() if other.interface}
    if (name := majority(names)[0]) in view.interfaces and name not in taken:
        return view.interfaces[name]
    addressed = {item.interface for item in view.addresses if not ip(item.ip).is_link_local}
    mtus = {peer.interface.mtu for peer in peers if peer.interface}
    unaddressed = (item for item in view.interfaces.values() if item.name not in addressed)
    spare = [item for item in unaddressed if item.mtu in mtus and item.running]
    return spare[0] if len(spare) == 1 else None


def _port_down(node: Node, attachment: Attachment, name: str, state: str, step: Step | None = None) -> Finding:
    rail = attachment.rail.name
    far_end = f", which is {its_switch_port(node, rail)}" if attachment.switch else ""
    step = step or Step(f"Check the cable and the switch port of {name} on {node.name}{far_end}.")
    return at_switch_port(PORT_DOWN.on(node.name, f"{name} on {node.name} is {state}.", step, rail=rail), node)


def _link(node: Node, attachment: Attachment, interface: Interface | None) -> Finding | None:
    port = attachment.port
    if port and attachment.on_infiniband and port.state != "ACTIVE" and port.physical_state == "LinkUp":
        summary = f"{port} on {node.name} has a link, but is {port.state} instead of ACTIVE."
        text = "Start a subnet manager on a switch, or add a node to opensm_hosts and provision with --tags drivers."
        return SUBNET_MANAGER_MISSING.on(node.name, summary, Step(text), rail=attachment.rail.name)
    # An InfiniBand port works for NCCL whatever the state of its IPoIB interface.
    needed = interface if attachment.address or attachment.rail.cidrs or not attachment.on_infiniband else None
    if needed and not needed.up:
        step = on_node(node.name, "Bring the interface up.", "ip", "link", "set", "dev", needed.name, "up")
        return _port_down(node, attachment, needed.name, "administratively down", step)
    if port and port.state != "ACTIVE":
        return _port_down(node, attachment, str(port), f"{port.state}, {port.physical_state}")
    if needed and not needed.running:
        return _port_down(node, attachment, needed.name, "up, but has no carrier")
    return None


def _restore_address(node: Node, attachment: Attachment, interface: str, peers: list[Attachment]) -> list[Step]:
    """Return the steps that restore the address recorded by provisioning, if there is one."""
    address = parse_ip_literal(node.job.names.provisioned.get(attachment.rail.name, ""))
    lengths = {peer.address.prefix_length for peer in peers if peer.address}
    if not address or len(lengths) != 1 or (attachment.rail.cidrs and not within(address, attachment.rail.cidrs)):
        return []
    text = "Restore the address that /etc/hosts lists for it."
    step = on_node(node.name, text, "ip", "address", "add", f"{address}/{lengths.pop()}", "dev", interface)
    return [step, KEEP_LINKS]


def _duplicate(fabric: Fabric, node: Node, attachment: Attachment, peers: list[Attachment]) -> Finding | None:
    if not (address := attachment.address) or len(owners := fabric.owners[address.ip]) == 1:
        return None
    rail, summary = attachment.rail.name, f"{join_names(owners)} have the same address, {address.ip}."
    rightful = [name for name in owners if fabric.nodes[name].job.names.provisioned.get(rail) == address.ip]
    if rightful == [node.name]:
        return None
    if len(rightful) == 1 and (restore := _restore_address(node, attachment, address.interface, peers)):
        argv = ("ip", "address", "del", f"{address.ip}/{address.prefix_length}", "dev", address.interface)
        drop = on_node(node.name, f"Remove the address that belongs to {rightful[0]}.", *argv, disruptive=True)
        finding = ADDRESS_DUPLICATE.on(node.name, summary, drop, *restore, rail=rail)
        return replace(finding, affected=tuple(rightful), blocks_affected=True)
    step = Step(f"Give all but one of {join_names(owners)} an address other than {address.ip}.")
    return Finding(ADDRESS_DUPLICATE, tuple(owners), summary, (step,), rail=rail)


def _absent(
    fabric: Fabric, node: Node, attachment: Attachment, interface: Interface | None, peers: list[Attachment]
) -> Finding | None:
    rail = attachment.rail
    if attachment.address or (not rail.cidrs and attachment.on_infiniband):
        return None
    where = join_names(rail.cidrs) or join_names(rail.devices)
    if not interface and missing_driver(fabric, node, attachment):
        return None
    having = sum(bool(peer.interface or peer.port) for peer in peers)
    if not interface and not attachment.port and having:
        summary = f"{node.name} has no interface or port for {where}, but {having} of {len(peers)} nodes have one."
        step = Step(f"Look for {node.name}'s NIC for {rail.name} in lspci, and for its errors in dmesg.")
        return RAIL_MISSING.on(node.name, summary, step, rail=rail.name)
    name = interface.name if interface else "the rail's interface"
    steps = _restore_address(node, attachment, name, peers) if interface else []
    by_hand = Step(f"Give {name} on {node.name} an address for {where}, or correct fabric_networks.")
    steps = steps or [by_hand, KEEP_LINKS]
    return ADDRESS_MISSING.on(node.name, f"{node.name} has no address for {where}.", *steps, rail=rail.name)


def healthy_attachments(fabric: Fabric, rail: str, earlier: list[Finding]) -> dict[Node, Attachment]:
    """Return the attachments of the nodes that have no error on this rail so far."""
    broken = {host for finding in earlier if finding.is_error and finding.rail == rail for host in finding.hosts}
    return {node: node.rails[rail] for node in fabric.nodes.values() if node.name not in broken}


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    unattached = withheld_rails(fabric, earlier, CONTAINER_NETWORK)
    without_devices = {
        host for host, rail in withheld_rails(fabric, earlier, CONTAINER_NETWORK, RDMA_DEVICE_ACCESS) if not rail
    }
    for rail in fabric.rails:
        peers = [node.rails[rail.name] for node in fabric.nodes.values()]
        for node in fabric.nodes.values():
            if (node.name, rail.name) in unattached or (
                node.own_network and fabric.rdma and node.name in without_devices
            ):
                continue
            attachment = node.rails[rail.name]
            interface = attachment.interface or _likely_interface(node, attachment, peers)
            absent = _link(node, attachment, interface) or _absent(fabric, node, attachment, interface, peers)
            if finding := absent or _duplicate(fabric, node, attachment, peers):
                yield finding
