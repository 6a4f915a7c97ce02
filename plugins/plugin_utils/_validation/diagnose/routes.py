"""Routes that miss the rail. The node's own routing table proves these, so no comparison is needed."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator
from typing import Any

from ....module_utils._model.snapshot import Address, Route
from ....module_utils._model.traffic import PathProblem, PathRequest
from ..._cluster.routing import MAIN_TABLE, sharing_subnet
from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.addresses import ip, network, subnet, within
from ..._findings.finding import LOAD, Fault, Finding, Step, on_node
from .session import session_of

ROUTE_MISSING = Fault(
    "route-missing",
    check="tcp",
    meaning="The node has no route to its peers' rail addresses.",
    fix="Add the route, or delete the one that discards the packets.",
    jobs_see="Network is unreachable",
    blocks=LOAD,
)
ROUTE_WRONG_DEVICE = Fault(
    "route-wrong-device",
    check="tcp",
    meaning="The route to a peer's rail address leaves through an interface that is not on that rail. "
    "A warning on an RDMA fabric where NCCL keeps to the rail: a rule routes the rail's own source address, or the "
    "port's own route has only a worse metric.",
    fix="Delete that route, or add the rail's own. Where the management network's mask covers the rail, add narrower "
    "routes for the rail.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR",
    blocks=LOAD,
)

_DISCARDING = ("blackhole", "unreachable", "prohibit")
_MAX_NEW_ROUTES = 16


def misses_rail(request: PathRequest, problem: PathProblem) -> bool:
    if problem.route_error:
        return True
    return problem.route is not None and request.interface not in (None, problem.route.interface)


def _route_in_use(problem: PathProblem) -> Route | None:
    if taken := problem.route:
        matching = [route for route in problem.covering_routes if route.table == taken.table]
    else:
        matching = [route for route in problem.covering_routes if route.kind in _DISCARDING]
    return max(matching, key=lambda route: (network(route.destination).prefixlen, -route.metric), default=None)


def _route_arguments(route: Route) -> list[object]:
    arguments: list[object] = [route.kind, route.destination] if route.kind in _DISCARDING else [route.destination]
    if route.kind == "unicast":
        arguments += ["via", route.gateway] if route.gateway else []
        arguments += ["dev", route.interface] if route.interface else []
    arguments += ["metric", route.metric] if route.metric else []
    return arguments + (["table", route.table] if route.table != MAIN_TABLE else [])


def _narrower_networks(fabric: Fabric, attachment: Attachment, route: Route) -> list[str]:
    """Return networks within the route that hold the rail's addresses, and none that the run's connections use.

    They are the rail's own subnets if those will do. Otherwise they hold nothing but the nodes' addresses, since any
    other address may be a host on the management network.
    """
    rail, wide = attachment.rail, route.destination
    if (key := (_narrower_networks, rail.name, wide)) not in fabric.cache:
        addresses = (node.rails[rail.name].address for node in fabric.nodes.values())
        inside = [item.ip for item in addresses if item and within(item.ip, [wide])]
        sessions = [session_of(fabric, node) for node in fabric.nodes.values()]
        narrower = (cidr for cidr in rail.cidrs if network(cidr).prefixlen > network(wide).prefixlen)
        own = [cidr for cidr in narrower if network(cidr).overlaps(network(wide))]
        if not all(within(item, own) for item in inside) or any(one.overlaps(cidr) for one in sessions for cidr in own):
            hosts: list[Any] = list(map(network, inside))
            own = list(map(str, ipaddress.collapse_addresses(hosts)))
        fabric.cache[key] = own
    return list(fabric.cache[key])


def _outrank(fabric: Fabric, node: Node, attachment: Attachment, address: Address, route: Route) -> list[Step]:
    """Return the steps that take the rail's addresses out of a route that the management network needs."""
    networks = _narrower_networks(fabric, attachment, route)
    lasting = Step(
        f"The masks of {route.interface} and {address.interface} overlap. Correct them in the nodes' network "
        "configuration, or renumber the rail, so that the two networks have no address in common."
    )
    if len(networks) > _MAX_NEW_ROUTES:
        return [lasting]
    text = f"Route the rail's addresses over {address.interface}. The management network keeps its own route."
    table = ("table", route.table) if route.table != MAIN_TABLE else ()
    through = ("dev", address.interface, "src", address.ip, *table)
    return [*(on_node(node.name, text, *_ip_route(cidr), "replace", cidr, *through) for cidr in networks), lasting]


def _ip_route(cidr: str) -> tuple[str, ...]:
    return ("ip", "route") if network(cidr).version == 4 else ("ip", "-6", "route")


def _missing_rule(node: Node, address: Address, problem: PathProblem) -> Step | None:
    """Return the rule that leads to the port's own table, if only that table has a route over the port."""
    tables = {route.table for route in problem.covering_routes if route.interface == address.interface}
    if len(tables) != 1 or MAIN_TABLE in tables:
        return None
    (table,) = tables
    text = f"Use table {table} for packets from {address.ip}, and add that rule to the node's network configuration."
    return on_node(
        node.name, text, "ip", f"-{ip(address.ip).version}", "rule", "add", "from", address.ip, "lookup", table
    )


def _fix(fabric: Fabric, node: Node, attachment: Attachment, target: str, problem: PathProblem) -> list[Step]:
    if not attachment.address:
        return []
    if fabric.rdma and (rule := _missing_rule(node, attachment.address, problem)):
        return [rule]
    interface, own = attachment.address.interface, subnet(attachment.address)
    used = _route_in_use(problem)
    ip_route, session = _ip_route(own), session_of(fabric, node)
    main = (route for route in problem.covering_routes if route.table == MAIN_TABLE and route.interface == interface)
    has_own = [route.destination for route in main if not route.destination.endswith("/0")]
    rail_cidr = next((cidr for cidr in (*has_own, own, *attachment.rail.cidrs) if within(target, [cidr])), target)
    # Deleting that route or replacing it with the rail's would cut the connection.
    needed = used and used.interface in session.interfaces and session.overlaps(used.destination)
    if used and needed and within(target, [own]) and session.overlaps(own):
        return _outrank(fabric, node, attachment, attachment.address, used)
    steps = []
    # A route that is wider than the rail serves other traffic too, and must stay.
    if used and network(used.destination).prefixlen >= network(rail_cidr).prefixlen:
        text = "Delete the route, and remove it from the node's network configuration."
        steps.append(on_node(node.name, text, *ip_route, "del", *_route_arguments(used)))
    elif used and used.table != MAIN_TABLE:
        text = f"Make the rail's traffic skip routing table {used.table}."
        steps.append(on_node(node.name, text, *ip_route, "add", "throw", rail_cidr, "table", used.table))
    if steps and has_own:
        return steps
    if within(target, [own]):
        route = ("replace", own, "dev", interface, "src", attachment.address.ip)
        return [*steps, on_node(node.name, "Add the rail's own route.", *ip_route, *route)]
    return [*steps, Step(f"On {node.name}, route {rail_cidr} through the rail's gateway on {interface}.")]


def explain(fabric: Fabric, node: Node, request: PathRequest, problem: PathProblem) -> tuple[Fault, str, list[Step]]:
    """Return the fault, the summary and the fix for a path whose route misses its rail."""
    fix = _fix(fabric, node, node.rails[request.rail], str(request.address), problem)
    if not problem.route:
        return ROUTE_MISSING, f"{node.name} has no route to {request.address}: {str(problem.route_error).lower()}.", fix
    interface = problem.route.interface
    has_port = any(interface in port.interfaces for port in node.job.rdma.ports)
    why = "which has no RDMA device" if fabric.rdma and not has_port else f"not through {request.interface}"
    return ROUTE_WRONG_DEVICE, f"{node.name} reaches {request.address} through {interface}, {why}.", fix


def causes(node: Node, problem: PathProblem) -> list[str]:
    """Return the route in use as a line of evidence, if it is known."""
    used = _route_in_use(problem)
    return [f"The route in use on {node.name} is: {' '.join(map(str, _route_arguments(used)))}"] if used else []


def _only_if_bound(node: Node, rail: str, packets: str, effect: str) -> Finding:
    summary = f"On {node.name}, only packets {packets} are routed over that rail."
    step = Step(f"If jobs use rdma_cm, make them bind a source address, or route {rail} in the main table too.")
    evidence = (effect, "An rdma_cm application that does not bind a source address will miss the rail.")
    return ROUTE_WRONG_DEVICE.on(node.name, summary, step, evidence=evidence, severity="warning", rail=rail)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    """Warn of rails that are routed correctly only for packets that are bound to the rail's address or port."""
    for node in fabric.nodes.values():
        if not (results := node.record.path_results):
            continue
        for rail in results.source_routed:
            effect = "NCCL's queue pairs work, and the probes bound that address."
            yield _only_if_bound(node, rail, f"with {rail}'s source address", effect)
        # Rails in one subnet have a finding of their own.
        for rail in (rail for rail in results.port_routed if not sharing_subnet(node, rail)):
            effect = "NCCL's queue pairs are bound to their port. TCP takes the route with the best metric."
            yield _only_if_bound(node, rail, f"that are bound to {rail}'s port", effect)
