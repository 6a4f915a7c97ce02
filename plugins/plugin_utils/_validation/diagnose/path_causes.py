"""For each symptom of a path: the cause where a node shows it, and otherwise the next thing to try."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ....module_utils._model.traffic import PathRequest
from ..._cluster.topology import Fabric, Node, per_fabric
from ..._common.addresses import ip, merged, subnet, within
from ..._common.text import grouped, join_names, unique
from ..._config.transports import transport_of
from ..._findings.finding import LOAD, RETRIES_EXCEEDED, Fault, Finding, Step, on_node
from .firewall import ROCE_PORT, Packet, Protocol, find_drop
from .firewall_fix import Allowance, remedy_for
from .rdma_stack import driver_log_step
from .verdicts import Blame

NEIGHBOUR_UNRESOLVED = Fault(
    "neighbour-unresolved",
    check="tcp",
    meaning="ARP or neighbour discovery gets no reply on a rail: "
    "a filter, the wrong VLAN or partition, or broken IPoIB.",
    fix="Allow ARP on the node, or check the switch port.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR; No route to host",
    blocks=LOAD,
)
TCP_BLOCKED = Fault(
    "tcp-blocked",
    check="tcp",
    meaning="The neighbour resolves, but TCP to an ephemeral port is refused or dropped.",
    fix="Allow TCP to all ports on the rail's interface. Under firewalld or ufw, `firewall_enabled: true` has "
    "provisioning do that.",
    jobs_see="connect to ADDRESS returned Connection refused",
    blocks=LOAD,
)
PATH_MTU = Fault(
    "path-mtu",
    check="tcp",
    meaning="Small packets cross a rail, but full-size ones are dropped.",
    fix="Raise the MTU of the switch ports along the path.",
    jobs_see=f"{RETRIES_EXCEEDED}; Timed out waiting N for recv operation to complete",
    blocks=LOAD,
)
RDMA_UNREACHABLE = Fault(
    "rdma-unreachable",
    check="verbs",
    meaning="IP works on a rail, but RDMA packets get no reply.",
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
    fix="Repeat it with rping, and look up the event and status that it prints.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR",
    blocks=(),
)

SUMMARIES = {
    NEIGHBOUR_UNRESOLVED: "ARP or neighbour discovery gets no reply between {ends}.",
    TCP_BLOCKED: "TCP to an ephemeral port fails between {ends}, although the neighbour resolves.",
    PATH_MTU: "Small packets pass between {ends}, but full-size ones are dropped.",
    RDMA_UNREACHABLE: "RDMA packets get no reply between {ends}, although the neighbour resolves.",
    VERBS_FAILED: "Verbs traffic fails between {ends}.",
    RDMA_CM_FAILED: "The rdma_cm handshake fails between {ends}.",
}
# Opening a firewall is the site's decision, so no printed command switches the role on.
_USE_THE_ROLE = Step(
    "Or have provisioning open every rail: set `firewall_enabled: true` in the inventory, and run the tag `firewall`."
)
_FILTERED: dict[Fault, Protocol] = {NEIGHBOUR_UNRESOLVED: "arp", TCP_BLOCKED: "tcp", RDMA_UNREACHABLE: "udp"}


def _packets(protocol: Protocol, node: Node, requests: list[PathRequest]) -> Iterator[Packet]:
    """Yield the first packet of each failed probe, as this node's firewall sees it."""
    for request in requests:
        inbound, attachment = request.peer == node.name, node.rails[request.rail]
        own, other = (request.address, request.source) if inbound else (request.source, request.address)
        # Hardware RDMA bypasses the kernel's firewall. Only soft-RoCE passes through it.
        bypasses = protocol == "udp" and (not attachment.port or transport_of(attachment.port).offloaded)
        if own and other and attachment.interface and not bypasses:
            kind: Protocol = "icmpv6" if protocol == "arp" and ip(own).version == 6 else protocol
            port = {"tcp": request.tcp_port, "udp": ROCE_PORT}.get(kind)
            # Only TCP's replies are let back in by connection tracking.
            for direction in (inbound,) if kind == "tcp" else (inbound, not inbound):
                yield Packet(kind, direction, attachment.interface.name, own, other, port)


@per_fabric
def _subnets(fabric: Fabric, rail: str) -> tuple[str, ...]:
    """Return the subnets that the nodes have on a rail."""
    addresses = (node.rails[rail].address for node in fabric.nodes.values())
    return unique(subnet(address) for address in addresses if address)


@per_fabric
def _node_networks(fabric: Fabric, rail: str | None, version: int) -> tuple[str, ...]:
    """Return the networks that hold only the nodes' addresses on a rail, or with no rail their management addresses."""
    addresses = (node.rails[rail].address if rail else node.management for node in fabric.nodes.values())
    return tuple(merged((address.ip for address in addresses if address), version))


def _allowance(fabric: Fabric, node: Node, rail: str, packet: Packet) -> Allowance:
    cidrs, management = node.rails[rail].rail.cidrs or _subnets(fabric, rail), node.management
    is_management = bool(management and management.interface == packet.interface)
    # Machines that are no nodes are on the management network too.
    if is_management or (management and within(management.ip, cidrs)):
        peers = _node_networks(fabric, rail, ip(packet.remote).version)
        return Allowance(peers or (packet.remote,), packet.local, is_management)
    peers = tuple(cidr for cidr in cidrs if (":" in cidr) == (":" in packet.remote)) or (packet.remote,)
    return Allowance(peers, next((cidr for cidr in cidrs if within(packet.local, [cidr])), packet.local))


def _firewall_causes(fault: Fault, fabric: Fabric, node: Node, rail: str, packet: Packet) -> Iterator[tuple[str, Step]]:
    if not (drop := find_drop(node.record.firewall, packet)):
        return
    allowed = _allowance(fabric, node, rail, packet)
    remedy = remedy_for(drop, node.name, allowed)
    cause = f"On {node.name}, {remedy.cause} drops this traffic."
    yield cause, remedy.step
    # The role opens whole networks, which only a rail that is apart from the management network gets here.
    if remedy.is_default and allowed.local != packet.local:
        yield cause, _USE_THE_ROLE
    to_itself = replace(packet, interface="lo", remote=packet.local)
    if fault == TCP_BLOCKED and (drop := find_drop(node.record.firewall, to_itself)):
        cause = f"On {node.name}, the firewall also drops the connections that NCCL makes to the node's own address."
        yield cause, remedy_for(drop, node.name, replace(allowed, is_management=False)).step


def locate(
    fault: Fault, fabric: Fabric, requests: list[PathRequest], pair: Collection[str]
) -> list[tuple[str, str, Step]]:
    """Return the node, cause and fix for each cause that either end's own configuration shows."""
    found, rail = [], requests[0].rail
    for node in (fabric.nodes[name] for name in sorted(pair) if name in fabric.nodes and fault in _FILTERED):
        attachment = node.rails[rail]
        if fault == NEIGHBOUR_UNRESOLVED and attachment.interface and not attachment.interface.arp:
            step = on_node(node.name, "Enable ARP.", "ip", "link", "set", "dev", attachment.interface.name, "arp", "on")
            found.append((node.name, f"ARP is disabled on {attachment.interface.name} of {node.name}.", step))
        for packet in _packets(_FILTERED[fault], node, requests):
            found += [(node.name, *cause) for cause in _firewall_causes(fault, fabric, node, rail, packet)]
    return found


def blocked_bootstrap(fabric: Fabric, node: Node, callers: list[str]) -> Finding | None:
    """Return a finding if the node's firewall drops these nodes' connections to its management address."""
    own, other = node.management, fabric.nodes[callers[0]].management
    if not (own and other and node.record.listening and ip(own.ip).version == ip(other.ip).version):
        return None
    packet = Packet("tcp", True, own.interface, own.ip, other.ip, node.record.listening.tcp_ports.get(own.ip))
    if not (drop := find_drop(node.record.firewall, packet)):
        return None
    allowed = Allowance(_node_networks(fabric, None, ip(own.ip).version), own.ip, is_management=True)
    remedy = remedy_for(drop, node.name, allowed)
    summary = f"{join_names(callers)} cannot connect to {node.name}'s management address {own.ip}."
    evidence = (
        f"On {node.name}, {remedy.cause} drops this traffic.",
        "NCCL's bootstrap and Gloo use the management network, since the main routing tables lead to no rail.",
    )
    finding = TCP_BLOCKED.on(node.name, summary, remedy.step, evidence=evidence, blocks=("allreduce",))
    return replace(finding, affected=tuple(callers), located=True, fails=("environment",))


def unreadable_firewalls(fault: Fault, nodes: list[Node]) -> list[str]:
    """Return a line of evidence for each firewall that could not be read, after those on what manages them."""
    firewalls = {node.name: node.record.firewall for node in nodes if fault in _FILTERED and node.record.firewall}
    unread = {name: firewall for name, firewall in firewalls.items() if firewall.error}
    errors = {name: "a pod cannot see it" for name in unread if any(node.record.pod for node in nodes)}
    lines = [
        f"The firewall of {name} could not be read: {errors.get(name, item.error)}." for name, item in unread.items()
    ]
    managed = grouped((manager, name) for name, firewall in unread.items() for manager in firewall.managers)
    return [
        f"{manager} is active on {join_names(names)}, and by default refuses incoming connections. A validation as "
        "root names the rule and gives the command."
        for manager, names in managed.items()
        if fault == TCP_BLOCKED
    ] + lines


def next_steps(fault: Fault, blame: Blame, source: Node, request: PathRequest) -> list[Step]:
    """Return what to try when no node's configuration shows the cause."""
    interfaces = (node.rails[request.rail].interface for node in blame.nodes)
    mtu = max((item.mtu for item in interfaces if item), default=0)
    place = blame.uplinks if blame.verdict.suspect.kind == "uplink" else f"the switch port of {blame.ports}"
    if fault == RDMA_CM_FAILED:
        text = "Repeat the handshake by hand. With no server running, REJECTED with status 8 means that the path works."
        return [on_node(source.name, text, "timeout", 20, "rping", "-c", "-C", 1, "-a", request.address)]
    if fault == VERBS_FAILED:
        return [driver_log_step(node) for node in blame.nodes]
    advice = {
        NEIGHBOUR_UNRESOLVED: f"Check that {place} is in {request.rail}'s VLAN or partition.",
        TCP_BLOCKED: f"Allow TCP to all ports between the nodes. Check the firewall and switch ACLs of {blame.ports}.",
        PATH_MTU: f"Configure {place}, and the links behind, for an MTU of {mtu} bytes.",
        RDMA_UNREACHABLE: f"Allow UDP {ROCE_PORT} (RoCE) or the partition (InfiniBand) on {place}.",
    }
    return [Step(advice[fault])]
