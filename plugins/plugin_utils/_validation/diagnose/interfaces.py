"""The interfaces that NCCL and Gloo will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Literal

from ....module_utils._model.snapshot import Address
from ..._cluster import gloo
from ..._cluster.nccl import selects
from ..._cluster.routing import connects, sharing_subnet
from ..._cluster.socket_choice import chosen_rails
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import ip, node_local_kind
from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Provision, Step
from .earlier import blamed_for, broken_rails
from .path_causes import TCP_BLOCKED, blocked_bootstrap
from .routes import ROUTE_MISSING, ROUTE_WRONG_DEVICE
from .setting_sources import culprits, setting_finding

IFNAME_INVALID = Fault(
    "ifname-invalid",
    check="environment",
    meaning="NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME or DMLC_INTERFACE selects no interface, "
    "by that library's own rules.",
    fix="Remove the variable where it is set, and provision with the tag `env`.",
    jobs_see="Bootstrap : no socket interface found; Unable to find address for: NAME",
)
IFNAME_NOT_FABRIC = Fault(
    "ifname-not-fabric",
    check="environment",
    meaning="NCCL or Gloo will use an address that peers cannot reach. "
    "A warning where a TCP fabric's traffic would only use a network other than the rails, "
    "or one node selects it after as many interfaces as any other has.",
    fix="Remove the variable where it is set, and provision with the tag `env`.",
    jobs_see="connect to ADDRESS returned Connection refused; connect to ADDRESS failed : Network is unreachable",
)
HOSTNAME_UNREACHABLE = Fault(
    "hostname-unreachable",
    check="names",
    meaning="A warning: the node's own name resolves to a rail that only RDMA or a bound socket is routed to. "
    "NCCL and Gloo use other addresses, but torchrun still uses the name.",
    fix="Provision with the tag `hosts` and `fabric_hosts_repoint_hostname=true`.",
)

_REPOINT = Provision(
    "Map the host names to addresses that plain TCP reaches. Slurm and NFS may depend on the old ones.",
    "hosts",
    whole_cluster=True,
    variable="fabric_hosts_repoint_hostname=true",
)

Unreachable = dict[str, list[str]]


def _variables(node: Node, library: Literal["NCCL", "Gloo"]) -> tuple[str, ...]:
    if library == "Gloo":
        return ("GLOO_SOCKET_IFNAME",)
    if node.nccl.text("NCCL_COMM_ID"):
        return ("NCCL_COMM_ID",)
    return culprits(node, ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY"), lambda nccl: nccl.socket_addresses(node.job))


def _interfaces(
    fabric: Fabric, node: Node, library: Literal["NCCL", "Gloo"], used: list[Address], unreachable: Unreachable
) -> Iterator[Finding]:
    on_rails = {attachment.interface.name for attachment in node.rails.values() if attachment.interface}
    families = {ip(address.ip).version for address in node.rail_addresses}
    for address in used if not fabric.alone else ():
        finding = partial(setting_finding, IFNAME_NOT_FABRIC, node, _variables(node, library))
        selection = f"{library} will use {address.label} ({address.ip})"
        if reason := node_local_kind(address, node.rail_addresses):
            yield finding(f"{selection}, which is {reason}")
        # An address family other than the rails' is left to the rule that compares the nodes' families.
        elif address.interface in on_rails and not (address.ip in unreachable and ip(address.ip).version in families):
            continue
        elif len(fabric.owners[address.ip]) > 1:
            yield finding(f"{selection}, which other nodes also have")
        elif node.own_network and address == node.management and (callers := unreachable.get(address.ip)):
            # Whatever the variables say, the job's launcher needs the pod network.
            summary = f"{join_names(callers)} cannot connect to the pod on {node.name} at {address.ip}."
            blocked_pod = TCP_BLOCKED.on(node.name, summary, blocks=("allreduce",))
            yield replace(blocked_pod, affected=tuple(callers), scope="job", fails=("environment",))
        elif callers := unreachable.get(address.ip):
            # Where a rail can carry the sockets, moving them there opens nothing.
            is_needed = address == node.management and not chosen_rails(fabric)
            blocked = blocked_bootstrap(fabric, node, callers) if is_needed else None
            yield blocked or finding(f"{selection}, which {join_names(callers)} cannot reach", affected=tuple(callers))
        elif on_rails and fabric.transport.over_tcp:
            yield finding(f"{selection}, which is not a rail", severity="warning")


def _explained_calls(fabric: Fabric, earlier: list[Finding]) -> set[tuple[str, str]]:
    """Return each caller and address on a rail where an error on that rail explains a failed connection."""
    errors = (item for item in earlier if item.is_error and item.blocked_checks)
    broken = {(host, item.rail) for item in errors if item.rail or "tcp" in item.blocked_checks for host in item.hosts}
    return _calls_with(fabric, broken)


def _failed_by_route(fabric: Fabric, explained: set[tuple[str, str]]) -> Iterator[tuple[Node, str, str]]:
    """Yield the caller, the rail and the address of each failed call that the main table sends off the rail."""
    for node in fabric.nodes.values():
        failed = set(node.record.path_results.unreachable) if node.record.path_results else set()
        calls = (call for call in node.record.calls if call.address in failed and call.peer in fabric.nodes)
        for call in (call for call in calls if (node.name, call.address) not in explained):
            for rail, item in fabric.nodes[call.peer].rails.items():
                is_target = item.address and item.address.ip == call.address and node.rails[rail].address
                if is_target and not sharing_subnet(node, rail) and not connects(node, rail, call.address):
                    yield node, rail, call.address


def _misrouted(node: Node, rail: str, addresses: list[str]) -> Finding:
    """Report a node whose main table misses a rail that carries the sockets of the others."""
    summary = (
        f"{node.name} cannot connect to {join_names(unique(addresses))}, which NCCL or Gloo on its peers will "
        f"advertise, because its main routing table does not lead there over {rail}."
    )
    step = Step(f"On {node.name}, route {rail} in the main table as the other nodes do. Compare their `ip route`.")
    return ROUTE_WRONG_DEVICE.on(node.name, summary, step, rail=rail)


def _calls_with(fabric: Fabric, ends: Collection[tuple[str, str | None]]) -> set[tuple[str, str]]:
    """Return each caller and address on a rail where the caller or the peer is among these nodes and rails."""
    attached = ((rail, item) for node in fabric.nodes.values() if ends for rail, item in node.rails.items())
    rails = {item.address.ip: rail for rail, item in attached if item.address}
    return {
        (node.name, call.address)
        for node in fabric.nodes.values()
        for call in node.record.calls
        if call.address in rails
        and any(end in ends for end in product((node.name, call.peer), (rails[call.address], None)))
    }


def _unreachable(fabric: Fabric, earlier: list[Finding], explained: set[tuple[str, str]]) -> Unreachable:
    """Return the advertised addresses that every caller failed to reach. A node that blocks TCP explains its own."""
    filtered = blamed_for(earlier, TCP_BLOCKED)
    failed, reached = defaultdict(list), set()
    for node in fabric.nodes.values():
        for call in node.record.calls if (results := node.record.path_results) else ():
            if results and call.address not in results.unreachable:
                reached.add(call.address)
            elif not filtered & {node.name, call.peer} and (node.name, call.address) not in explained:
                failed[call.address].append(node.name)
    return {address: callers for address, callers in failed.items() if address not in reached}


def _invalid(node: Node, lost: set[str]) -> Iterator[Finding]:
    """Report selectors that match no interface.

    A selector that names one of the `lost` interfaces only shows that a rail is broken.
    """
    present = join_names(unique(item.label for item in node.job.network.addresses), most=12)
    finding = partial(setting_finding, IFNAME_INVALID, node)
    if not node.bootstrap and not any(selects(node.nccl.text("NCCL_SOCKET_IFNAME"), name) for name in lost):
        yield finding(_variables(node, "NCCL"), f"NCCL selects none of the interfaces {present}")
    named = gloo.named_interfaces(node.job)
    if unknown := [repr(name) for name, address in named.items() if not address and name not in lost]:
        summary = f"Gloo looks for exactly {join_names(unknown)}, but the interfaces with an address are {present}"
        yield finding(("GLOO_SOCKET_IFNAME",), summary)
    with_ipv4 = (item.label for item in node.job.network.addresses if ip(item.ip).version == 4)
    prefix = node.job.environment.get("DMLC_INTERFACE", "")
    if prefix and not any(name.startswith(prefix) for name in (*with_ipv4, *lost)):
        yield finding(("DMLC_INTERFACE",), f"no interface with an IPv4 address starts with {prefix!r}", blocks=())


def _max_paired(fabric: Fabric) -> int | None:
    """Return how many interfaces two nodes can use at most. NCCL's rings take only as many as each node has."""
    nodes = fabric.nodes.values() if fabric.transport.over_tcp else ()
    counts = sorted(len(node.nccl.socket_addresses(node.job)) for node in nodes)
    return counts[-2] if counts[1:] else None


def _sockets(fabric: Fabric, node: Node, unreachable: Unreachable, max_paired: int | None) -> Iterator[Finding]:
    listed = node.nccl.socket_addresses(node.job) if node.bootstrap and fabric.transport.over_tcp else []
    used = list(unique([*node.bootstrap, *listed[:max_paired]]))
    yield from _interfaces(fabric, node, "NCCL", used, unreachable)
    for finding in _interfaces(fabric, node, "NCCL", [item for item in listed if item not in used], unreachable):
        unused = "An all-reduce does not use this interface as long as the other nodes select fewer interfaces."
        yield replace(finding, severity="warning", evidence=(*finding.evidence, unused))
    named = gloo.named_interfaces(node.job)
    if named:
        used = list(filter(None, named.values()))
    else:
        by_name = gloo.address_by_hostname(node.job)
        # A host name that resolves to loopback is left to the rules about names.
        used = [item for item in node.job.network.addresses if item.ip == by_name and not ip(item.ip).is_loopback]
    yield from _interfaces(fabric, node, "Gloo", used, unreachable)


def _with_host_name(node: Node, sockets: list[Finding], unreachable: Unreachable) -> list[Finding]:
    """Add the node's name if it leads to a rail that peers cannot reach. An error about its sockets gets that fix."""
    address = gloo.address_by_hostname(node.job)
    if not (callers := unreachable.get(address)) or all(item.ip != address for item in node.rail_addresses):
        return sockets
    if any(finding.is_error for finding in sockets):
        return [replace(finding, fix=(*finding.fix, _REPOINT)) for finding in sockets]
    summary = f"{node.job.names.hostname} resolves to {address}, to which {join_names(callers)} cannot connect."
    evidence = ("NCCL and Gloo use other addresses, but torchrun still uses the host name.",)
    return [*sockets, HOSTNAME_UNREACHABLE.on(node.name, summary, _REPOINT, evidence=evidence, severity="warning")]


def _cut_off(node: Node, unreachable: Unreachable, explained: set[tuple[str, str]]) -> Iterator[Finding]:
    """Report a node that reaches none of the addresses that others reach, though its own are reachable."""
    results = node.record.path_results
    calls = [call for call in node.record.calls if call.address not in unreachable]
    calls = [call for call in calls if (node.name, call.address) not in explained]
    peers = unique(call.peer for call in calls)
    own_is_blamed = unreachable.keys() & node.advertised_off_rails
    if results and peers[1:] and not own_is_blamed and all(call.address in results.unreachable for call in calls):
        addresses = join_names(unique(call.address for call in calls))
        summary = f"{node.name} cannot connect to {addresses}, which NCCL or Gloo on its peers will advertise."
        step = Step(f"Route and allow TCP from {node.name} to those addresses, or provision with the tag `env`.")
        yield Finding(TCP_BLOCKED, (node.name,), summary, (step,), affected=peers, fails=("environment",))


def _beside_broken_rails(fabric: Fabric, node: Node, broken: set[str | None]) -> Iterator[Finding]:
    """Report the faults that will remain after the node's broken rails are fixed."""
    names = {name for _rail, name in fabric.rail_interfaces}
    # A rail whose interface no node has could have any name.
    if {rail for rail, _name in fabric.rail_interfaces} >= broken - {None}:
        yield from _invalid(node, names | node.job.network.interfaces.keys())
    private = [item for item in gloo.named_interfaces(node.job).values() if item and node_local_kind(item)]
    yield from _interfaces(fabric, node, "Gloo", [item for item in private if item.interface not in names], {})


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    broken = broken_rails(earlier)
    explained_calls = _explained_calls(fabric, earlier)
    misrouted: dict[tuple[str, str], list[str]] = defaultdict(list)
    by_layout: Unreachable = defaultdict(list)
    for node, rail, address in _failed_by_route(fabric, explained_calls):
        if (missing := chosen_rails(fabric).get(rail)) is None:
            # Some callers may reach it, as those on the same leaf switch do.
            by_layout[address].append(node.name)
        elif node.name in missing:
            misrouted[node.name, rail].append(address)
    yield from (_misrouted(fabric.nodes[name], rail, addresses) for (name, rail), addresses in misrouted.items())
    explained_calls |= _calls_with(fabric, misrouted)
    unreachable = {**by_layout, **_unreachable(fabric, earlier, explained_calls)}
    max_paired = _max_paired(fabric)
    explained = blamed_for(earlier, TCP_BLOCKED, ROUTE_MISSING, ROUTE_WRONG_DEVICE)
    for node in fabric.nodes.values():
        if node.name in broken:
            yield from _beside_broken_rails(fabric, node, broken[node.name])
            continue
        yield from _invalid(node, set())
        yield from _with_host_name(node, list(_sockets(fabric, node, unreachable, max_paired)), unreachable)
        yield from _cut_off(node, unreachable, explained_calls) if node.name not in explained else ()
