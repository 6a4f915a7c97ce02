"""Plan the listeners and the path probes, whose rounds carry the loss tests too."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ....module_utils._common.codec import decode
from ....module_utils._model import traffic
from ....module_utils._model.operation import READ_FIREWALL
from ....module_utils._model.snapshot import RESOLVER_TIMEOUT_S, Firewall
from ..._cluster import gloo
from ..._cluster.observations import NodeRecord
from ..._cluster.routing import sharing_subnet, socket_rails
from ..._cluster.socket_choice import chosen_rails
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import subnet, within
from ..._common.text import grouped, unique
from ..._config.rails import Rail
from ..._rounds import Request, Requests, save_as
from ..analysis.evidence import Edge, switches_of
from ..check import CheckRound, FabricRun
from ..diagnose.names import names_of
from ..diagnose.path_failures import RailFailures, rail_failures
from . import loss
from .cabling import with_sweep
from .pacing import probe_interval_s
from .pairing import by_switch, pairs
from .requests import path_between
from .separation import separating_pairs

_CHECKS = ("tcp", "rdma_cm", "verbs")
_MAX_RETESTS = 4
_MARGIN_S = RESOLVER_TIMEOUT_S + 30
# How many of the failed paths of a port or an uplink must fail again.
_RETRIES = 2
# Any port will do where nobody listens: the peer's kernel answers that nobody does.
_UNATTENDED_PORT = 7174


def _advertised(fabric: Fabric, node: Node) -> list[str]:
    """Return the addresses that a job's peers would connect to, unless the `tcp` check does so in the same way."""
    if not node.wants("environment"):
        return []
    by_gloo = (gloo.advertised_address(node.job), gloo.address_by_hostname(node.job))
    chosen, plain = {*by_gloo, *(item.ip for item in node.bootstrap)}, socket_rails(fabric)
    on_rails = (
        item.address.ip
        for rail, item in node.rails.items()
        if item.address
        and item.address.ip in chosen
        and fabric.rdma
        and (rail not in plain or sharing_subnet(node, rail))
    )
    return [*node.advertised_off_rails, *on_rails]


def _listen_request(run: FabricRun, node: Node) -> Request:
    on_rails = [address.ip for address in node.rail_addresses]
    verbs = run.fabric.rdma and any(map(node.wants, ("verbs", "loss", "bandwidth")))
    rdma_cm = run.fabric.rdma and node.wants("rdma_cm")
    tcp = on_rails if any(check.services and node.wants(name) for name, check in run.checks.items()) else []
    tcp += node.side_addresses if verbs else ()
    tcp += _advertised(run.fabric, node)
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
    return with_sweep({name: _listen_request(run, node) for name, node in run.fabric.nodes.items()}, run)


def _rail_paths(run: FabricRun, rail: Rail, full: bool) -> Iterator[tuple[str, traffic.PathRequest]]:
    nodes, switches = run.fabric.nodes, switches_of(run.fabric, rail.name)
    wanted: dict[Edge, set[str]] = defaultdict(set)
    checks_of = grouped((tuple(node.name for node in run.eligible(check, rail.name)), check) for check in _CHECKS)
    for members, checks in checks_of.items():
        for pair in pairs(by_switch(members, switches), full):
            wanted[pair].update(checks)
    for (source, target), own in wanted.items():
        yield source, path_between(rail.name, nodes[source], nodes[target], own)


def _save_start(record: NodeRecord, request: Request, _reply: Any) -> NodeRecord:
    """Add the new probes to the record. One that is tried again replaces the earlier one, with its result."""
    paths, calls = request.arguments["paths"], request.arguments["calls"]
    again = {(path.peer, path.rail) for path in paths if path.is_retry}
    if results := record.path_results:
        problems = tuple(item for item in results.problems if (item.peer, item.rail) not in again)
        unreachable = tuple(sorted(set(results.unreachable).difference(call.address for call in calls)))
        results = replace(results, problems=problems, unreachable=unreachable)
    kept = (path for path in record.paths if (path.peer, path.rail) not in again)
    calls, wait_s = unique([*record.calls, *calls]), request.timeout_s
    return replace(record, paths=(*kept, *paths), calls=calls, path_results=results, probing=True, measuring_s=wait_s)


def _save_results(record: NodeRecord, _request: Request, reply: Any) -> NodeRecord:
    results = decode(traffic.PathResults, reply)
    # Most tests have equal counts, and one object is stored once in a record, however many have it.
    shared = {counts: counts for item in results.losses for counts in (item.out, item.back)}
    results = replace(
        results, losses=tuple(replace(item, out=shared[item.out], back=shared[item.back]) for item in results.losses)
    )
    if first := record.path_results:
        results = replace(
            first,
            problems=first.problems + results.problems,
            unreachable=first.unreachable + results.unreachable,
            source_routed=unique(first.source_routed + results.source_routed),
            port_routed=unique(first.port_routed + results.port_routed),
            neighbours=first.neighbours | results.neighbours,
            losses=first.losses + results.losses,
        )
    # The endpoints of a peer's listener are much of a large record, and say nothing about a path that passed.
    failed = {(problem.peer, problem.rail) for problem in results.problems}
    paths = tuple(path if (path.peer, path.rail) in failed else replace(path, out_of_band=()) for path in record.paths)
    return replace(record, paths=paths, path_results=results, probing=False, measuring_s=0)


def start_request(
    node: Node,
    token: str,
    paths: Sequence[traffic.PathRequest],
    calls: Sequence[traffic.AdvertisedAddress] = (),
    names: Sequence[str] = (),
    losses: Sequence[traffic.LossRequest] = (),
    interval_s: float = 0,
) -> Request:
    """Return the request that starts the probes.

    Its timeout allows for every step of every path and loss test to run out, eight of them at a time.
    """
    timeout_s = node.settings.timeouts.path_s
    worst_s = math.ceil(len(paths) / 8) * (10 * timeout_s + 60)
    worst_s += math.ceil(len(losses) / 8) * (max((test.seconds for test in losses), default=0) + 60)
    worst_s += interval_s * (len(paths) + len(calls) + len(losses))
    probes = {"paths": paths, "calls": calls, "names": names, "losses": losses}
    arguments = {"token": token, **probes, "timeout_s": timeout_s, "interval_s": interval_s}
    return Request(traffic.START_PATHS, arguments, worst_s + _MARGIN_S, _save_start)


def _collect(run: FabricRun) -> Requests:
    waits = {name: node.record.measuring_s for name, node in run.fabric.nodes.items() if node.record.probing}
    return {
        name: Request(traffic.COLLECT_PATHS, {"wait_s": wait_s - _MARGIN_S}, wait_s, _save_results)
        for name, wait_s in waits.items()
    }


def _read_firewalls(run: FabricRun) -> Requests:
    """Ask the peers of failed paths for their rules. A node that saw a failure itself has sent its own already."""
    nodes, ends = run.fabric.nodes, set()
    for node in nodes.values():
        for problem in node.path_problems:
            ends |= {node.name, problem.peer} if problem.neighbour_resolved is not None else set()
        unreachable = node.record.path_results.unreachable if node.record.path_results else ()
        ends |= {
            call.peer for call in node.record.calls if call.address in unreachable and not chosen_rails(run.fabric)
        }
    request = Request(READ_FIREWALL, save=save_as("firewall", Firewall))
    return {name: request for name, node in nodes.items() if name in ends and not node.record.firewall}


def _start(run: FabricRun) -> Requests:
    fabric = run.fabric
    full = any(node.settings.depth == "full" for node in fabric.nodes.values())
    paths = grouped(item for rail in fabric.rails for item in _rail_paths(run, rail, full))
    losses = loss.first_tests(run)
    names: dict[str, list[str]] = defaultdict(list)
    calls: dict[str, list[traffic.AdvertisedAddress]] = defaultdict(list)
    advertised = {name: _advertised(fabric, node) for name, node in fabric.nodes.items()}
    for node, peer in pairs([node for node in fabric.nodes.values() if not node.isolated], full):
        by_service = [peer.record.pod.service_name] if peer.record.pod else []
        names[node.name] += [*names_of(peer), *by_service] if node.wants("names") else []
        ports = peer.record.listening.tcp_ports if peer.record.listening else {}
        listening = (item for item in advertised[peer.name] if item in ports)
        calls[node.name] += [traffic.AdvertisedAddress(peer.name, item, ports[item]) for item in listening]
    interval_s = probe_interval_s(fabric, paths)
    return {
        name: start_request(node, run.token, paths[name], calls[name], names[name], losses[name], interval_s)
        for name, node in fabric.nodes.items()
        if paths[name] or calls[name] or names[name] or losses[name]
    }


def _retries(found: RailFailures, eligible: list[str]) -> Iterator[Edge]:
    """Yield the paths that confirm each verdict, since one lost probe is no proof, and new ones that separate it."""
    for layer in found.layers:
        for verdict in layer.verdicts:
            untried = [edge for edge in verdict.edges if not found.tested[edge].is_retry]
            # If a port or an uplink has recovered, the next round finds that the rest of its paths need a retry too.
            sampled = verdict.suspect.kind in ("port", "uplink") and not verdict.partial
            yield from untried[: max(_RETRIES - len(verdict.edges) + len(untried), 0)] if sampled else untried
        for pair in separating_pairs(layer.evidence, layer.verdicts, eligible, found.tested):
            yield from (pair, pair[::-1])


def _retest_paths(run: FabricRun, found: RailFailures) -> Iterator[tuple[str, traffic.PathRequest]]:
    # A finding on these very paths blocks only the load tests, so its nodes are still eligible.
    checks = {check: {node.name for node in run.eligible(check, found.rail)} for check in _CHECKS}
    nodes = run.fabric.nodes
    eligible = [name for name in nodes if any(name in members for members in checks.values())]
    for source, target in unique(_retries(found, eligible)):
        if wanted := {check for check, members in checks.items() if source in members and target in members}:
            path = path_between(found.rail, nodes[source], nodes[target], wanted)
            yield source, replace(path, is_retry=(source, target) in found.tested)


def _retest(run: FabricRun, with_calls: bool) -> Requests:
    """Plan a further round of path probes. `with_calls` also tries the advertised addresses that gave no answer."""
    nodes = run.fabric.nodes
    failures = rail_failures(run.fabric, run.diagnosis.findings) if any(n.path_problems for n in nodes.values()) else []
    paths = grouped(item for found in failures for item in _retest_paths(run, found))
    calls = grouped(
        (name, call)
        for name, node in nodes.items()
        if with_calls and (results := node.record.path_results)
        for call in node.record.calls
        if call.address in results.unreachable
    )
    return {name: start_request(nodes[name], run.token, paths[name], calls[name]) for name in unique([*paths, *calls])}


def _retest_loss(run: FabricRun) -> Requests:
    tests = loss.further_tests(run)
    return {name: start_request(run.fabric.nodes[name], run.token, (), losses=own) for name, own in tests.items()}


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


def _path_rounds() -> Iterator[CheckRound]:
    yield LISTEN_ROUND
    yield CheckRound("start_paths", "Start probing the rails", _start)
    yield CheckRound("collect_paths", "Collect the probe results", _collect)
    yield CheckRound("read_firewall", "Read the firewall rules where a path failed", _read_firewalls)
    for number in range(1, _MAX_RETESTS + 1):
        title = f"Start probing the suspect paths again, round {number}"
        yield CheckRound(f"start_retest_{number}", title, partial(_retest, with_calls=number == 1))
        yield CheckRound(f"collect_retest_{number}", "Collect those probe results", _collect)
    yield CheckRound("read_more_firewalls", "Read the firewall rules where a new path failed", _read_firewalls)


def _loss_rounds() -> Iterator[CheckRound]:
    yield from ROUNDS
    for number in range(1, _MAX_RETESTS + 2):
        yield CheckRound(f"start_loss_{number}", f"Start counting lost packets again, round {number}", _retest_loss)
        yield CheckRound(f"collect_loss_{number}", "Collect the counts", _collect)


ROUNDS = tuple(_path_rounds())
LOSS_ROUNDS = tuple(_loss_rounds())
