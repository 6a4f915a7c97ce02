"""Plan the listeners and the path probes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ....module_utils._common.codec import decode
from ....module_utils._model import traffic
from ....module_utils._model.operation import READ_FIREWALL
from ....module_utils._model.snapshot import RESOLVER_TIMEOUT_S, Firewall, JobView
from ..._cluster.observations import NodeRecord
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import subnet, within
from ..._common.text import grouped, unique
from ..._config.rails import Rail, share_subnet
from ..._rounds import Request, Requests, save_as
from ..check import CheckRound, FabricRun
from ..diagnose.names import names_of

T = TypeVar("T")
Pairing = Callable[[list[Node]], list[tuple[Node, Node]]]

# Any port will do where nobody listens: the peer's kernel answers that nobody does.
_UNATTENDED_PORT = 7174


def pairs(members: Sequence[T], full: bool) -> list[tuple[T, T]]:
    """Return both directions of every pair, or of enough pairs to give each member up to six partners.

    The partners are both near and far in the inventory.
    """
    count = len(members)
    offsets = range(1, count) if full else (1, 2, count // 2)
    steps = sorted({sign * offset % count for offset in offsets for sign in (1, -1)} - {0}) if count else []
    return [(member, members[(index + step) % count]) for index, member in enumerate(members) for step in steps]


def _listen_request(run: FabricRun, node: Node) -> Request:
    on_rails = [address.ip for address in node.rail_addresses]
    verbs = run.fabric.rdma and (node.wants("verbs") or node.wants("bandwidth"))
    rdma_cm = run.fabric.rdma and node.wants("rdma_cm")
    tcp = on_rails if any(check.services and node.wants(name) for name, check in run.checks.items()) else []
    tcp += node.side_addresses if verbs else ()
    tcp += node.advertised_off_rails if node.wants("environment") else ()
    arguments = {
        "node": node.name,
        "token": run.token,
        "tcp": unique(tcp),
        "rdma_cm": [item.address.ip for item in node.rails.values() if rdma_cm and item.address and item.port],
        "services": [service for check in run.checks.values() for service in check.services],
        "backends": ["gloo", "nccl"] if node.wants("allreduce") else [],
    }
    return Request(traffic.LISTEN, arguments, save=save_as("listening", traffic.Listening))


def _listen(run: FabricRun) -> Requests:
    return {name: _listen_request(run, node) for name, node in run.fabric.nodes.items()}


def _tool(one: JobView, other: JobView) -> str | None:
    """Return the tool for verbs traffic that both ends have, if any."""
    if one.rdma.pyverbs and other.rdma.pyverbs:
        return "pyverbs"
    return "perftest" if one.rdma.perftest and other.rdma.perftest else None


def path_between(
    rail: str, source: Node, target: Node, checks: set[str], bind_source: bool, outside: bool | None = None
) -> traffic.PathRequest:
    """Return the request that probes one path.

    Unless `outside` says, verbs traffic leaves a container only if it lacks the tools.
    """
    here, there = source.rails[rail], target.rails[rail]
    listening = target.record.listening
    tcp_ports, rdma_cm_ports = (listening.tcp_ports, listening.rdma_cm_ports) if listening else ({}, {})
    address = there.address.ip if there.address and here.address else None
    local, remote = (source.verbs_ends.get(rail), target.verbs_ends.get(rail)) if "verbs" in checks else (None, None)
    if outside is None:
        outside = not _tool(source.job, target.job) and bool(source.host_login or target.host_login)
    tool = _tool(source.rdma_tools_view, target.rdma_tools_view) if outside else _tool(source.job, target.job)
    side_ports = listening.outside_ports if listening and outside and target.host_login else tcp_ports
    side_addresses = unique([address, *target.side_addresses, *side_ports])[:4] if local else ()
    return traffic.PathRequest(
        peer=target.name,
        rail=rail,
        address=address,
        interface=here.address.interface if here.address else None,
        source=here.address.ip if here.address else None,
        bind_source=bind_source,
        roce=here.port is not None and here.port.link_layer == "Ethernet",
        tcp_port=tcp_ports.get(address or "") if "tcp" in checks else None,
        rdma_cm_port=rdma_cm_ports.get(address or "") if "rdma_cm" in checks else None,
        verbs=(local, remote) if local and remote else None,
        by_perftest=tool != "pyverbs",
        out_of_band=tuple((item, side_ports[item]) for item in side_addresses if item and item in side_ports),
        from_outside=outside and local is not None,
    )


def _rail_paths(run: FabricRun, rail: Rail, pairing: Pairing) -> Iterator[tuple[str, traffic.PathRequest]]:
    # On a shared subnet the routing table alone cannot tell the rails apart, so applications must bind as well.
    shared = any(share_subnet(rail, other) for other in run.fabric.rails if other is not rail)
    wanted: dict[tuple[Node, Node], set[str]] = defaultdict(set)
    checks_of: dict[tuple[Node, ...], set[str]] = defaultdict(set)
    for check in ("tcp", "rdma_cm", "verbs"):
        checks_of[tuple(run.eligible(check, rail.name))].add(check)
    for members, checks in checks_of.items():
        for pair in pairing(list(members)):
            wanted[pair] |= checks
    for (source, target), checks in wanted.items():
        yield source.name, path_between(rail.name, source, target, checks, shared)


def _save_start(record: NodeRecord, request: Request, _reply: Any) -> NodeRecord:
    paths, calls = (*record.paths, *request.arguments["paths"]), (*record.calls, *request.arguments["calls"])
    return replace(record, paths=paths, calls=calls, probing=True)


def _save_results(record: NodeRecord, _request: Request, reply: Any) -> NodeRecord:
    results = decode(traffic.PathResults, reply)
    if first := record.path_results:
        results = replace(first, problems=first.problems + results.problems)
    # The endpoints of a peer's listener are much of a large record, and say nothing about a path that passed.
    failed = {(problem.peer, problem.rail) for problem in results.problems}
    paths = tuple(path if (path.peer, path.rail) in failed else replace(path, out_of_band=()) for path in record.paths)
    return replace(record, paths=paths, path_results=results, probing=False)


def start_request(
    node: Node,
    token: str,
    paths: Sequence[traffic.PathRequest],
    calls: Sequence[traffic.AdvertisedAddress] = (),
    names: Sequence[str] = (),
) -> Request:
    timeout_s = node.settings.timeouts.path_s
    arguments = {"token": token, "paths": paths, "calls": calls, "names": names, "timeout_s": timeout_s}
    return Request(traffic.START_PATHS, arguments, _collect_request(node, len(paths)).timeout_s, _save_start)


def _collect_request(node: Node, paths: int) -> Request:
    """Return the request for the results.

    The timeout allows for every step of every path to run out, eight paths at a time.
    """
    worst_s = math.ceil(paths / 8) * (10 * node.settings.timeouts.path_s + 60)
    return Request(traffic.COLLECT_PATHS, {"wait_s": worst_s}, worst_s + RESOLVER_TIMEOUT_S + 30, _save_results)


def _collect(run: FabricRun) -> Requests:
    started = (node for node in run.fabric.nodes.values() if node.record.probing)
    return {node.name: _collect_request(node, len(node.record.paths)) for node in started}


def _read_firewalls(run: FabricRun) -> Requests:
    """Ask the peers of failed paths for their rules. A node that saw a failure itself has sent its own already."""
    nodes, ends = run.fabric.nodes, set()
    for node in nodes.values():
        for problem in node.path_problems:
            ends |= {node.name, problem.peer} if problem.neighbour_resolved is not None else set()
    request = Request(READ_FIREWALL, save=save_as("firewall", Firewall))
    return {name: request for name, node in nodes.items() if name in ends and not node.record.firewall}


def _start(run: FabricRun) -> Requests:
    fabric = run.fabric
    full = any(node.settings.depth == "full" for node in fabric.nodes.values())
    paths = grouped(item for rail in fabric.rails for item in _rail_paths(run, rail, partial(pairs, full=full)))
    names: dict[str, list[str]] = defaultdict(list)
    calls: dict[str, list[traffic.AdvertisedAddress]] = defaultdict(list)
    for node, peer in pairs([node for node in fabric.nodes.values() if not node.isolated], full):
        names[node.name] += names_of(peer) if node.wants("names") else []
        ports = peer.record.listening.tcp_ports if peer.record.listening and peer.wants("environment") else {}
        advertised = (item for item in peer.advertised_off_rails if item in ports)
        calls[node.name] += [traffic.AdvertisedAddress(peer.name, item, ports[item]) for item in advertised]
    return {
        name: start_request(node, run.token, paths[name], calls[name], names[name])
        for name, node in fabric.nodes.items()
        if paths[name] or calls[name] or names[name]
    }


def _second_opinions(fabric: Fabric, rail: str, eligible: list[Node]) -> list[tuple[Node, Node]]:
    """Pair each node that works with no peer with two healthy ones, in case its partners were at fault."""
    tested, failed = set(), set()
    for node in fabric.nodes.values():
        tested |= {frozenset((node.name, path.peer)) for path in node.record.paths if path.rail == rail}
        failed |= {frozenset((node.name, item.peer)) for item in node.path_problems if item.rail == rail}
    working = {name for pair in tested - failed for name in pair}
    suspects = {name for pair in failed if not pair & working for name in pair}
    proven = [node for node in eligible if node.name in working]
    chosen = []
    for index, node in enumerate(node for node in eligible if node.name in suspects):
        fresh = [peer for peer in proven if frozenset((node.name, peer.name)) not in tested]
        chosen += [(node, fresh[(2 * index + step) % len(fresh)]) for step in range(min(2, len(fresh)))]
    return chosen + [(peer, node) for node, peer in chosen]


def _retest(run: FabricRun) -> Requests:
    fabric = run.fabric
    paths = defaultdict(list)
    for rail in fabric.rails:
        if any(item.rail == rail.name and item.scope == "link" for item in run.diagnosis.findings):
            for source, path in _rail_paths(run, rail, partial(_second_opinions, fabric, rail.name)):
                paths[source].append(path)
    return {name: start_request(fabric.nodes[name], run.token, own) for name, own in paths.items()}


def unattended_paths(node: Node, addresses: list[str]) -> list[traffic.PathRequest]:
    """Return rdma_cm probes of addresses where no agent runs. The node's own would test nothing."""
    rails = [(item.rail, item.address) for item in node.rails.values() if item.port and item.address]
    own = {item.ip for item in node.job.network.addresses}
    probe = partial(traffic.PathRequest, rdma_cm_port=_UNATTENDED_PORT, attended=False)
    paths = []
    for address in addresses if rails else ():
        matching = [(rail, local) for rail, local in rails if within(address, (subnet(local), *rail.cidrs))]
        rail, local = (matching or rails)[0]
        # An address beyond a router may be on any rail, so no interface can be called the wrong one.
        interface, source = (local.interface, local.ip) if len(matching) == 1 else (None, None)
        if address not in own:
            paths.append(probe(address, rail.name, address, interface, source))
    return paths


LISTEN_ROUND = CheckRound("listen", "Open the listeners", _listen)

ROUNDS = (
    LISTEN_ROUND,
    CheckRound("start_paths", "Start probing the rails", _start),
    CheckRound("collect_paths", "Collect the probe results", _collect),
    CheckRound("start_retest", "Start probing suspect nodes against healthy ones", _retest),
    CheckRound("collect_retest", "Collect those probe results", _collect),
    CheckRound("read_firewall", "Read the firewall rules where a path failed", _read_firewalls),
)
