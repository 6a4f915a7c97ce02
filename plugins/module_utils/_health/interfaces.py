"""Compare a rail's interface, which has a link, with the reference: its address, routes, MTU and rate."""

from __future__ import annotations

import ipaddress
from typing import Iterable, Iterator

from .._model.reference import MAIN_TABLE, KnownInterface, Loss, Repair
from .._model.snapshot import Interface, Route
from .reading import Reading, UnreadableError


def _addresses(known: KnownInterface, now: Reading) -> list[str]:
    return [f"{item.ip}/{item.prefix_length}" for item in now.network.addresses if item.interface == known.name]


def _strays(known: KnownInterface, address: str, now: Reading) -> list[str]:
    """Return the new addresses in the rail's subnet. The kernel would send from those, and not from the old one."""
    subnet = ipaddress.ip_interface(address).network
    new = (item for item in _addresses(known, now) if item not in known.other_addresses)
    return [item for item in new if ipaddress.ip_interface(item).ip in subnet]


def _key(route: Route) -> tuple[object, ...]:
    return route.destination, route.interface, route.table, route.gateway


def _lost_routes(known: KnownInterface, now: Reading) -> list[Route]:
    present = set(map(_key, now.routes)) if known.routes else set()
    return [route for route in known.routes if _key(route) not in present]


def _route_words(route: Route) -> list[str]:
    words = [route.destination, *(["via", route.gateway] if route.gateway else []), "dev", str(route.interface)]
    return words + (["table", str(route.table)] if route.table != MAIN_TABLE else [])


def _restore_routes(known: KnownInterface, routes: Iterable[Route], now: Reading) -> Iterator[Repair]:
    own, old = ipaddress.ip_interface(known.address or ""), set(map(_key, known.routes))
    ip_route = ("ip", f"-{own.version}", "route")
    # A gateway needs the route to its own subnet.
    for route in sorted(routes, key=lambda route: bool(route.gateway)):
        for new in (item for item in now.routes if _key(item)[:3] == _key(route)[:3] and _key(item) not in old):
            yield Repair("Remove the new route.", (*ip_route, "del", *_route_words(new)), disruptive=True)
        options = ["src", route.source] if route.source else []
        options += ["metric", str(route.metric)] if route.metric else []
        gateway = ipaddress.ip_address(route.gateway) if route.gateway else None
        options += ["onlink"] if gateway and gateway not in own.network and not gateway.is_link_local else []
        # `replace` could take the place of another interface's route to the same destination.
        yield Repair("Restore the route.", (*ip_route, "append", *_route_words(route), *options))


def restoration(known: KnownInterface, now: Reading) -> Iterator[Repair]:
    """Yield the steps that restore the address and routes, which the kernel drops when an interface goes down."""
    if not (address := known.address):
        return
    routes = _lost_routes(known, now)
    if address not in _addresses(known, now):
        for stray in _strays(known, address, now):
            yield Repair("Remove the new address.", ("ip", "address", "del", stray, "dev", known.name), disruptive=True)
            routes = list(known.routes)
        yield Repair("Restore the address.", ("ip", "address", "add", address, "dev", known.name))
    # The route to its own subnet comes back with the address.
    own = (str(ipaddress.ip_interface(address).network), known.name, MAIN_TABLE, None)
    yield from _restore_routes(known, [item for item in routes if _key(item) != own], now)


def lost_address(node: str, known: KnownInterface, now: Reading) -> Loss | None:
    if not known.address or known.address in _addresses(known, now):
        return None
    new = (item for item in _addresses(known, now) if item not in known.other_addresses)
    instead = ", ".join(item for item in new if not item.startswith("fe80:"))
    summary = f"{known.name} on {node} has lost its address {known.address}{f', and has {instead}' if instead else ''}."
    return Loss("address-missing", summary, tuple(restoration(known, now)))


def lost_route(node: str, known: KnownInterface, now: Reading) -> Loss | None:
    if not known.address:
        return None
    if lost := _lost_routes(known, now):
        more = f", and {len(lost) - 1} more" if lost[1:] else ""
        summary = f"{node} has lost the route {' '.join(_route_words(lost[0]))}{more}."
        return Loss("route-missing", summary, tuple(_restore_routes(known, lost, now)))
    # A routing daemon withdraws the route to a peer that is down, so one peer proves nothing.
    exits = [now.egress(known, peer) for peer in known.peers]
    if not exits or known.name in exits:
        return None
    peer, own = known.peers[0], ipaddress.ip_interface(known.address)
    tables = {route.table for route in known.routes} - {MAIN_TABLE}
    if known.by_source and len(tables) == 1:
        rule = ("ip", f"-{own.version}", "rule", "add", "from", str(own.ip), "lookup", str(*tables))
        step = Repair("Restore the rule that leads to the rail's routing table, if `ip rule` lacks it.", rule)
    else:
        text = "Delete the route or rule that overrides the rail's own. This lists the routes that cover the peer."
        step = Repair(text, ("ip", f"-{own.version}", "route", "show", "table", "all", "match", peer))
    if exits[0] is None:
        return Loss("route-missing", f"{node} has no route to {peer}, which it reached through {known.name}.", (step,))
    return Loss("route-wrong-device", f"{node} reaches {peer} through {exits[0]}, not through {known.name}.", (step,))


def changed_mtu(node: str, known: KnownInterface, interface: Interface) -> Loss | None:
    if not known.mtu or interface.mtu == known.mtu:
        return None
    if not interface.mtu:
        raise UnreadableError(f"the MTU of {known.name} cannot be read")
    step = Repair("Set the MTU.", ("ip", "link", "set", "dev", known.name, "mtu", str(known.mtu)), disruptive=True)
    return Loss("mtu-mismatch", f"{known.name} on {node} has MTU {interface.mtu}, but had {known.mtu}.", (step,))


def lower_rate(node: str, name: str, known_gbps: float, gbps: float | None) -> Loss | None:
    """Compare the rate of an interface or of an RDMA port."""
    if known_gbps and not gbps:
        raise UnreadableError(f"the rate of {name} cannot be read")
    if (gbps or 0) >= known_gbps:
        return None
    step = Repair(f"Reseat or replace the cable of {name} on {node}, and check its switch port.")
    return Loss("link-degraded", f"{name} on {node} runs at {gbps:g} Gb/s, but ran at {known_gbps:g}.", (step,))
