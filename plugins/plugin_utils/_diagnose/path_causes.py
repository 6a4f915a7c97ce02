"""For each symptom of a path: the cause where a node shows it, and otherwise the next thing to try."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._model.traffic import PathOrder
from .._cluster.addresses import ip
from .._cluster.layout import Fabric, Node
from .blame import Pair
from .finding import Step, listing, on_node
from .firewall import ROCE_PORT, Packet, find_drop

SUMMARIES = {
    "neighbour-unresolved": "ARP or neighbour discovery gets no answer between {node} and {peers}.",
    "tcp-blocked": "TCP to an ephemeral port fails between {node} and {peers}, although the neighbour resolves.",
    "path-mtu": "Small packets pass between {node} and {peers}, and full-size ones vanish.",
    "rdma-unreachable": "RDMA packets get no answer between {node} and {peers}, although the neighbour resolves.",
    "verbs-failed": "Verbs traffic fails between {node} and {peers}.",
    "rdma-cm-failed": "The rdma_cm handshake fails between {node} and {peers}.",
}
_FILTERED = {"neighbour-unresolved": "arp", "tcp-blocked": "tcp", "rdma-unreachable": "udp"}


def _packets(protocol: str, node: Node, orders: list[PathOrder]) -> Iterator[Packet]:
    """The first packet of each failed probe, as this node's firewall meets it."""
    for order in orders:
        inbound, place = order.peer == node.name, node.rails[order.rail]
        own, other = (order.address, order.source) if inbound else (order.source, order.address)
        # An adapter's RDMA traffic never passes the kernel's firewall; only soft-RoCE's does.
        bypasses = protocol == "udp" and not (place.port and place.port.driver == "rxe")
        if own and other and place.interface and not bypasses:
            kind = "icmpv6" if protocol == "arp" and ip(own).version == 6 else protocol
            port = {"tcp": order.tcp_port, "udp": ROCE_PORT}.get(kind)
            # Only TCP's replies are let back in by connection tracking.
            for direction in (inbound,) if kind == "tcp" else (inbound, not inbound):
                yield Packet(kind, direction, place.interface.name, own, other, port)


def locate(code: str, fabric: Fabric, orders: list[PathOrder], pair: Pair) -> list[tuple[str, str, Step]]:
    """What either end's own configuration shows to cause the symptom: the node, the cause and its fix."""
    found = []
    for node in (fabric.nodes[name] for name in sorted(pair) if name in fabric.nodes and code in _FILTERED):
        place = node.rails[orders[0].rail]
        if code == "neighbour-unresolved" and place.interface and not place.interface.arp:
            step = on_node(node.name, "Turn ARP back on.", "ip", "link", "set", place.interface.name, "arp", "on")
            found.append((node.name, f"ARP is switched off on {place.interface.name} of {node.name}.", step))
        for packet in _packets(_FILTERED[code], node, orders):
            if drop := find_drop(node.record.firewall, packet):
                cause = f"On {node.name}, {drop.where} drops it."
                found.append((node.name, cause, drop.step(node.name, place.rail.cidrs)))
    return found


def unseen(code: str, nodes: list[Node]) -> list[str]:
    return [
        f"The firewall of {node.name} could not be read: {node.record.firewall.error}."
        for node in nodes
        if code in _FILTERED and node.record.firewall and node.record.firewall.error
    ]


def next_steps(code: str, blamed: list[Node], source: Node, order: PathOrder) -> list[Step]:
    interfaces = {node.name: node.rails[order.rail].interface for node in blamed}
    ports = listing([f"{item.name} of {name} (MAC {item.mac})" if item else name for name, item in interfaces.items()])
    mtu = max((item.mtu for item in interfaces.values() if item), default=0)
    if code == "rdma-cm-failed":
        text = "Repeat it by hand. With no server there, REJECTED with status 8 means that the path works."
        return [on_node(source.name, text, "timeout", 20, "rping", "-c", "-C", 1, "-a", order.address)]
    if code == "verbs-failed":
        return [on_node(node.name, "Read what the driver says.", "dmesg", "--level=err,warn") for node in blamed]
    advice = {
        "neighbour-unresolved": f"Have the switch port of {ports} checked: is it in {order.rail}'s VLAN or partition?",
        "tcp-blocked": f"Allow TCP to all ports between the nodes: look at the firewall and switch filters of {ports}.",
        "path-mtu": f"Have the switch port of {ports}, and the links behind it, carry packets of {mtu} bytes.",
        "rdma-unreachable": f"Have the switch port of {ports} checked: does it pass UDP {ROCE_PORT}, or the partition?",
    }
    return [Step(advice[code])]
