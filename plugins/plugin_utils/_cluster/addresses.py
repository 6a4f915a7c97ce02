"""What kind of address this is."""

from __future__ import annotations

import functools
import ipaddress
import re
from collections.abc import Iterable

from ...module_utils._model.snapshot import Address, Network, Snapshot

_CONTAINER_INTERFACES = re.compile(r"docker|br-[\da-f]{12}$|virbr|cni|podman|veth|lx[cd]br|kube-|nodelocaldns")

ip = functools.cache(ipaddress.ip_address)


@functools.cache
def network(cidr: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(cidr, strict=False)


def subnet(address: Address) -> str:
    return str(network(f"{address.ip}/{address.prefix_length}"))


def within(address: str, cidrs: Iterable[str]) -> bool:
    return any(ip(address) in network(cidr) for cidr in cidrs)


def why_private(address: Address) -> str | None:
    """Why other nodes cannot use this address, where its kind alone says so."""
    if ip(address.ip).is_loopback:
        return "loopback"
    if ip(address.ip).is_link_local:
        return "link-local"
    if _CONTAINER_INTERFACES.match(address.interface):
        return "a container bridge"
    return None


def working_addresses(view: Network) -> list[Address]:
    return [item for item in view.addresses if not why_private(item) and view.interfaces[item.interface].running]


def management_address(snapshot: Snapshot, connection_address: str | None) -> Address | None:
    """Where Ansible reaches the node, or else the interface of its default route."""
    view = snapshot.job.network
    addresses = working_addresses(view)
    defaults = [route.interface for route in view.routes if route.destination.endswith("/0")]
    reached = (item for item in addresses if item.ip in (snapshot.host.ssh_address, connection_address))
    routed = (item for interface in defaults for item in addresses if item.interface == interface)
    return next(reached, None) or next(routed, None)
