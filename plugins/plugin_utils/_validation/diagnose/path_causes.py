"""For each symptom of a path: the cause where a node shows it, and otherwise the next thing to try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.traffic import PathRequest
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import ip
from ..._common.text import join_names
from ..._findings.finding import LOAD, RETRIES_EXCEEDED, Fault, Step, on_node
from .blame import Pair
from .firewall import ROCE_PORT, Packet, find_drop
from .firewall_fix import let_pass

NEIGHBOUR_UNRESOLVED = Fault(
    "neighbour-unresolved",
    check="tcp",
    meaning="ARP or neighbour discovery gets no answer on a rail: "
    "a filter, the wrong VLAN or partition, or broken IPoIB.",
    fix="Let ARP through on the node, or have the switch port checked.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR; No route to host",
    blocks=LOAD,
)
TCP_BLOCKED = Fault(
    "tcp-blocked",
    check="tcp",
    meaning="The neighbour resolves, but TCP to an ephemeral port is refused or dropped.",
    fix="Allow TCP to all ports on the rail's interface.",
    jobs_see="connect to ADDRESS returned Connection refused",
    blocks=LOAD,
)
PATH_MTU = Fault(
    "path-mtu",
    check="tcp",
    meaning="Small packets cross a rail and full-size ones vanish.",
    fix="Raise the MTU of the switch ports on the way.",
    jobs_see=f"{RETRIES_EXCEEDED}; Timed out waiting N for recv operation to complete",
    blocks=LOAD,
)
RDMA_UNREACHABLE = Fault(
    "rdma-unreachable",
    check="verbs",
    meaning="IP works on a rail, but RDMA packets get no answer.",
    fix="Allow UDP port 4791 on the nodes and switches, and use one RoCE version.",
    jobs_see=RETRIES_EXCEEDED,
    blocks=LOAD,
)
VERBS_FAILED = Fault(
    "verbs-failed",
    check="verbs",
    meaning="A queue pair could not be set up or its data did not arrive intact, and no known cause explains it.",
    fix="Repeat it with ib_write_bw, and read the kernel's log on both ends.",
    jobs_see="NET/IB: Got completion from peer ADDRESS with status=",
    blocks=LOAD,
)
RDMA_CM_FAILED = Fault(
    "rdma-cm-failed",
    check="rdma_cm",
    meaning="The rdma_cm handshake failed, and no known cause explains it. NCCL does not use rdma_cm.",
    fix="Repeat it with rping, and go by the event and status.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR",
    blocks=(),
)

SUMMARIES = {
    NEIGHBOUR_UNRESOLVED: "ARP or neighbour discovery gets no answer between {node} and {peers}.",
    TCP_BLOCKED: "TCP to an ephemeral port fails between {node} and {peers}, although the neighbour resolves.",
    PATH_MTU: "Small packets pass between {node} and {peers}, and full-size ones vanish.",
    RDMA_UNREACHABLE: "RDMA packets get no answer between {node} and {peers}, although the neighbour resolves.",
    VERBS_FAILED: "Verbs traffic fails between {node} and {peers}.",
    RDMA_CM_FAILED: "The rdma_cm handshake fails between {node} and {peers}.",
}
_FILTERED = {NEIGHBOUR_UNRESOLVED: "arp", TCP_BLOCKED: "tcp", RDMA_UNREACHABLE: "udp"}


def _packets(protocol: str, node: Node, orders: list[PathRequest]) -> Iterator[Packet]:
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


def locate(fault: Fault, fabric: Fabric, orders: list[PathRequest], pair: Pair) -> list[tuple[str, str, Step]]:
    """What either end's own configuration shows to cause the symptom: the node, the cause and its fix."""
    found = []
    for node in (fabric.nodes[name] for name in sorted(pair) if name in fabric.nodes and fault in _FILTERED):
        place = node.rails[orders[0].rail]
        if fault == NEIGHBOUR_UNRESOLVED and place.interface and not place.interface.arp:
            step = on_node(
                node.name, "Turn ARP back on.", "ip", "link", "set", "dev", place.interface.name, "arp", "on"
            )
            found.append((node.name, f"ARP is switched off on {place.interface.name} of {node.name}.", step))
        for packet in _packets(_FILTERED[fault], node, orders):
            if drop := find_drop(node.record.firewall, packet):
                cause = f"On {node.name}, {drop.where} drops it."
                found.append((node.name, cause, let_pass(drop, node.name, place.rail.cidrs)))
                to_itself = replace(packet, interface="lo", remote=packet.local)
                if fault == TCP_BLOCKED and (drop := find_drop(node.record.firewall, to_itself)):
                    cause = f"On {node.name}, it also drops the connections that NCCL makes to the node's own address."
                    found.append((node.name, cause, let_pass(drop, node.name, place.rail.cidrs)))
    return found


def unseen(fault: Fault, nodes: list[Node]) -> list[str]:
    return [
        f"The firewall of {node.name} could not be read: {node.record.firewall.error}."
        for node in nodes
        if fault in _FILTERED and node.record.firewall and node.record.firewall.error
    ]


def next_steps(fault: Fault, blamed: list[Node], source: Node, order: PathRequest) -> list[Step]:
    interfaces = {node.name: node.rails[order.rail].interface for node in blamed}
    ports = join_names(
        [f"{item.name} of {name} (MAC {item.mac})" if item else name for name, item in interfaces.items()]
    )
    mtu = max((item.mtu for item in interfaces.values() if item), default=0)
    if fault == RDMA_CM_FAILED:
        text = "Repeat it by hand. With no server there, REJECTED with status 8 means that the path works."
        return [on_node(source.name, text, "timeout", 20, "rping", "-c", "-C", 1, "-a", order.address)]
    if fault == VERBS_FAILED:
        return [on_node(node.name, "Read what the driver says.", "dmesg", "--level=err,warn") for node in blamed]
    advice = {
        NEIGHBOUR_UNRESOLVED: f"Have the switch port of {ports} checked: is it in {order.rail}'s VLAN or partition?",
        TCP_BLOCKED: f"Allow TCP to all ports between the nodes: look at the firewall and switch filters of {ports}.",
        PATH_MTU: f"Have the switch port of {ports}, and the links behind it, carry packets of {mtu} bytes.",
        RDMA_UNREACHABLE: f"Have the switch port of {ports} checked: does it pass UDP {ROCE_PORT}, or the partition?",
    }
    return [Step(advice[fault])]
