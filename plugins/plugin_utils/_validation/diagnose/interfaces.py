"""The interfaces that NCCL and Gloo will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ....module_utils._model.snapshot import Address
from ..._cluster import gloo
from ..._cluster.nccl import selects
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import ip, why_private
from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Step
from .earlier import blamed_for, broken_rails
from .path_causes import TCP_BLOCKED
from .setting_sources import culprits, setting_finding

IFNAME_INVALID = Fault(
    "ifname-invalid",
    check="environment",
    meaning="NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME or DMLC_INTERFACE selects no interface, "
    "by that library's own rules.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see="Bootstrap : no socket interface found; Unable to find address for: NAME",
)
IFNAME_NOT_FABRIC = Fault(
    "ifname-not-fabric",
    check="environment",
    meaning="NCCL or Gloo will use an address that peers cannot reach. "
    "A warning where a TCP fabric's traffic would only take another network than the rails, "
    "or one node selects it after as many interfaces as any other has.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see="connect to ADDRESS returned Connection refused; connect to ADDRESS failed : Network is unreachable",
)

Unreachable = dict[str, list[str]]


def _variables(node: Node, library: str) -> tuple[str, ...]:
    if library == "Gloo":
        return ("GLOO_SOCKET_IFNAME",)
    if node.nccl.text("NCCL_COMM_ID"):
        return ("NCCL_COMM_ID",)
    return culprits(node, ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY"), lambda nccl: nccl.socket_addresses(node.job))


def _interfaces(
    fabric: Fabric, node: Node, library: str, used: list[Address], unreachable: Unreachable
) -> Iterator[Finding]:
    on_rails = {place.interface.name for place in node.rails.values() if place.interface}
    families = {ip(place.address.ip).version for place in node.rails.values() if place.address}
    for address in used if not fabric.alone else ():
        finding = partial(setting_finding, IFNAME_NOT_FABRIC, node, _variables(node, library))
        taken = f"{library} will use {address.label} ({address.ip})"
        if why := why_private(address):
            yield finding(f"{taken}, which is {why}")
        # Another address family than the rails' is for the rule that compares the nodes' families.
        elif address.interface in on_rails and not (address.ip in unreachable and ip(address.ip).version in families):
            continue
        elif len(fabric.owners[address.ip]) > 1:
            yield finding(f"{taken}, which other nodes have too")
        elif callers := unreachable.get(address.ip):
            yield finding(f"{taken}, which {join_names(callers)} cannot reach", affected=tuple(callers))
        elif on_rails and not fabric.rdma:
            yield finding(f"{taken}, which is not a rail", severity="warning")


def _unreachable(fabric: Fabric, earlier: list[Finding]) -> Unreachable:
    """The advertised addresses that every caller failed to reach. A node that blocks TCP explains its own."""
    filtered = blamed_for(earlier, "tcp-blocked")
    failed, reached = defaultdict(list), set()
    for node in fabric.nodes.values():
        for call in node.record.calls if (results := node.record.path_results) else ():
            if results and call.address not in results.unreachable:
                reached.add(call.address)
            elif not filtered & {node.name, call.peer}:
                failed[call.address].append(node.name)
    return {address: callers for address, callers in failed.items() if address not in reached}


def _invalid(node: Node, lost: set[str]) -> Iterator[Finding]:
    """A selector that names one of the `lost` interfaces only shows that a rail is broken."""

    def present() -> str:
        return join_names(unique(item.label for item in node.job.network.addresses), most=12)

    finding = partial(setting_finding, IFNAME_INVALID, node)
    if not node.bootstrap and not any(selects(node.nccl.text("NCCL_SOCKET_IFNAME"), name) for name in lost):
        yield finding(_variables(node, "NCCL"), f"NCCL selects none of the interfaces {present()}")
    named = gloo.named_interfaces(node.job)
    if unknown := [repr(name) for name, address in named.items() if not address and name not in lost]:
        summary = f"Gloo looks for exactly {join_names(unknown)}, and the interfaces with an address are {present()}"
        yield finding(("GLOO_SOCKET_IFNAME",), summary)
    with_ipv4 = (item.label for item in node.job.network.addresses if ip(item.ip).version == 4)
    prefix = node.job.environment.get("DMLC_INTERFACE", "")
    if prefix and not any(name.startswith(prefix) for name in (*with_ipv4, *lost)):
        yield finding(("DMLC_INTERFACE",), f"no interface with an IPv4 address starts with {prefix!r}", blocks=())


def _most_paired(fabric: Fabric) -> int | None:
    """Return how many interfaces two nodes can use at most. NCCL's rings take only as many as each node has."""
    nodes = () if fabric.rdma else fabric.nodes.values()
    counts = sorted(len(node.nccl.socket_addresses(node.job)) for node in nodes)
    return counts[-2] if counts[1:] else None


def _sockets(fabric: Fabric, node: Node, unreachable: Unreachable, most_paired: int | None) -> Iterator[Finding]:
    listed = node.nccl.socket_addresses(node.job) if node.bootstrap and not fabric.rdma else []
    used = list(unique([*node.bootstrap, *listed[:most_paired]]))
    yield from _interfaces(fabric, node, "NCCL", used, unreachable)
    for finding in _interfaces(fabric, node, "NCCL", [item for item in listed if item not in used], unreachable):
        spared = "An all-reduce does not get to it while the other nodes select fewer interfaces."
        yield replace(finding, severity="warning", evidence=(*finding.evidence, spared))
    named = gloo.named_interfaces(node.job)
    if named:
        used = list(filter(None, named.values()))
    else:
        by_name = gloo.address_by_hostname(node.job)
        # A host name that leads to loopback is for the rules about names.
        used = [item for item in node.job.network.addresses if item.ip == by_name and not ip(item.ip).is_loopback]
    yield from _interfaces(fabric, node, "Gloo", used, unreachable)


def _cut_off(node: Node, unreachable: Unreachable) -> Iterator[Finding]:
    """A node that reaches none of the addresses that others reach, though its own are reached."""
    results = node.record.path_results
    calls = [call for call in node.record.calls if call.address not in unreachable]
    peers = unique(call.peer for call in calls)
    own_is_blamed = unreachable.keys() & node.advertised_off_rails
    if results and peers[1:] and not own_is_blamed and all(call.address in results.unreachable for call in calls):
        addresses = join_names(unique(call.address for call in calls))
        summary = f"{node.name} cannot connect to {addresses}, which NCCL or Gloo on its peers will tell it to dial."
        step = Step(f"Let {node.name} make TCP connections to those addresses, or keep NCCL and Gloo on the rails.")
        yield Finding(TCP_BLOCKED, (node.name,), summary, (step,), affected=peers, fails=("environment",))


def _beside_broken_rails(fabric: Fabric, node: Node, broken: set[str | None]) -> Iterator[Finding]:
    """What is wrong whatever becomes of those rails."""
    names = {name for _rail, name in fabric.rail_interfaces}
    # A rail whose interface no node has may go by any name.
    if {rail for rail, _name in fabric.rail_interfaces} >= broken - {None}:
        yield from _invalid(node, names | node.job.network.interfaces.keys())
    private = [item for item in gloo.named_interfaces(node.job).values() if item and why_private(item)]
    yield from _interfaces(fabric, node, "Gloo", [item for item in private if item.interface not in names], {})


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    broken = broken_rails(earlier)
    unreachable = _unreachable(fabric, earlier)
    most_paired = _most_paired(fabric)
    explained = blamed_for(earlier, "tcp-blocked", "route-")
    for node in fabric.nodes.values():
        if node.name in broken:
            yield from _beside_broken_rails(fabric, node, broken[node.name])
            continue
        yield from _invalid(node, set())
        yield from _sockets(fabric, node, unreachable, most_paired)
        yield from _cut_off(node, unreachable) if node.name not in explained else ()
