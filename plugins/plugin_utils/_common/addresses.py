"""Parse and classify IP addresses."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import re
from collections.abc import Iterable
from itertools import chain

from ...module_utils._model.snapshot import Address, Network, Snapshot

_CONTAINER_INTERFACES = re.compile(r"docker|br-[\da-f]{12}$|virbr|cni|podman|veth|lx[cd]br|kube-|nodelocaldns")
_FIRST_IPV6 = 1 << 32


@functools.cache
def ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(text)


@functools.cache
def network(cidr: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(cidr, strict=False)


@functools.cache
def _subnet(ipv6: bool, first: int, prefix_length: int) -> str:
    return str((ipaddress.IPv6Network if ipv6 else ipaddress.IPv4Network)((first, prefix_length)))


def subnet(address: Address) -> str:
    """Return the address's subnet as a CIDR."""
    ipv6 = ":" in address.ip
    host_bits = (128 if ipv6 else 32) - address.prefix_length
    value = number(address.ip) - ipv6 * _FIRST_IPV6
    return _subnet(ipv6, value >> host_bits << host_bits, address.prefix_length)


def parse_ip_literal(name: str) -> str | None:
    """Return the normalized address if the name is an IP address, or else None."""
    with contextlib.suppress(ValueError):
        return str(ip(name))
    return None


def within(address: str, cidrs: Iterable[str]) -> bool:
    return any(ip(address) in network(cidr) for cidr in cidrs)


@functools.cache
def number(address: str) -> int:
    """Return the address as an integer. All of IPv6 comes after all of IPv4."""
    return int(ip(address)) + (_FIRST_IPV6 if ":" in address else 0)


@functools.cache
def span(cidr: str) -> range:
    """Return the range of `number`s in a network, for loops in which `within` is too slow."""
    first = number(str(network(cidr).network_address))
    return range(first, first + network(cidr).num_addresses)


_LOCAL_RANGES = (
    *(("loopback", span(cidr)) for cidr in ("127.0.0.0/8", "::1/128")),
    *(("link-local", span(cidr)) for cidr in ("169.254.0.0/16", "fe80::/10")),
)


def node_local_kind(address: Address) -> str | None:
    """Return the kind of a node-local address, such as "loopback", or None if other nodes may be able to use it."""
    return _local_kind(address.ip, address.interface)


@functools.cache
def _local_kind(address: str, interface: str) -> str | None:
    value = number(address)
    for kind, numbers in _LOCAL_RANGES:
        if value in numbers:
            return kind
    return "a container bridge" if _CONTAINER_INTERFACES.match(interface) else None


def _is_usable(address: Address, view: Network) -> bool:
    return not node_local_kind(address) and view.interfaces[address.interface].running


def working_addresses(view: Network) -> list[Address]:
    """Return the addresses that are on a running interface and are not node-local."""
    return [item for item in view.addresses if _is_usable(item, view)]


def management_address(snapshot: Snapshot, connection_address: str | None) -> Address | None:
    """Return the address at which Ansible reaches the node, or else one on the interface of its default route."""
    view = snapshot.job.network
    defaults = (route.interface for route in view.routes if route.destination.endswith("/0"))
    connected = (item for item in view.addresses if item.ip in (snapshot.host.ssh_address, connection_address))
    routed = (item for interface in defaults for item in view.addresses if item.interface == interface)
    return next((item for item in chain(connected, routed) if _is_usable(item, view)), None)
