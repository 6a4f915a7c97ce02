"""Routes that miss the rail. The node's own routing table proves these, so no comparison is needed."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.snapshot import Route
from ....module_utils._model.traffic import PathProblem, PathRequest
from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.addresses import network, subnet, within
from ..._findings.finding import LOAD, Fault, Finding, Step, on_node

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
    "A warning on an RDMA fabric where a rule routes the rail's own source address correctly.",
    fix="Delete that route, or add the rail's own.",
    jobs_see="RDMA_CM_EVENT_ADDR_ERROR",
    blocks=LOAD,
)

_MAIN_TABLE = 254
_DISCARDING = ("blackhole", "unreachable", "prohibit")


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
    return arguments + (["table", route.table] if route.table != _MAIN_TABLE else [])


def _fix(node: Node, attachment: Attachment, target: str, problem: PathProblem) -> list[Step]:
    if not attachment.address:
        return []
    interface, own = attachment.address.interface, subnet(attachment.address)
    used = _route_in_use(problem)
    ip_route = ("ip", "route") if network(own).version == 4 else ("ip", "-6", "route")
    main = (route for route in problem.covering_routes if route.table == _MAIN_TABLE and route.interface == interface)
    has_own = [route.destination for route in main if not route.destination.endswith("/0")]
    rail_cidr = next((cidr for cidr in (*has_own, own, *attachment.rail.cidrs) if within(target, [cidr])), target)
    steps = []
    # A route that is wider than the rail serves other traffic too, and must stay.
    if used and network(used.destination).prefixlen >= network(rail_cidr).prefixlen:
        text = "Delete the route, and remove it from the node's network configuration."
        steps.append(on_node(node.name, text, *ip_route, "del", *_route_arguments(used)))
    elif used and used.table != _MAIN_TABLE:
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
    fix = _fix(node, node.rails[request.rail], str(request.address), problem)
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


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    """Warn of rails that are routed correctly only for packets with the rail's source address."""
    for node in fabric.nodes.values():
        for rail in node.record.path_results.source_routed if node.record.path_results else ():
            summary = f"On {node.name}, only packets with {rail}'s source address are routed over that rail."
            step = Step(f"If jobs use rdma_cm, make them bind a source address, or route {rail} in the main table too.")
            evidence = (
                "NCCL works, and the probes bound that address. "
                "An rdma_cm application that does not bind one will fail."
            )
            yield ROUTE_WRONG_DEVICE.on(node.name, summary, step, evidence=(evidence,), severity="warning", rail=rail)
