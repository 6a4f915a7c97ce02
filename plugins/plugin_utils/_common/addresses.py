"""What kind of address this is."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import re
import socket
from collections.abc import Iterable
from itertools import chain

from ...module_utils._model.snapshot import Address, Network, Snapshot

_CONTAINER_INTERFACES = re.compile(r"docker|br-[\da-f]{12}$|virbr|cni|podman|veth|lx[cd]br|kube-|nodelocaldns")
_FIRST_IPV6 = 1 << 32


@functools.cache
def ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """libc parses several times as fast as `ipaddress`, which is left what libc refuses, such as a zone."""
    try:
        if ":" in text:
            return ipaddress.IPv6Address(socket.inet_pton(socket.AF_INET6, text))
        return ipaddress.IPv4Address(socket.inet_pton(socket.AF_INET, text))
    except (OSError, ValueError):
        return ipaddress.ip_address(text)


@functools.cache
def network(cidr: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(cidr, strict=False)


@functools.cache
def _subnet(ipv6: bool, first: int, prefix_length: int) -> str:
    return str((ipaddress.IPv6Network if ipv6 else ipaddress.IPv4Network)((first, prefix_length)))


def subnet(address: Address) -> str:
    ipv6 = ":" in address.ip
    host_bits = (128 if ipv6 else 32) - address.prefix_length
    own = number(address.ip) - ipv6 * _FIRST_IPV6
    return _subnet(ipv6, own >> host_bits << host_bits, address.prefix_length)


def literal(name: str) -> str | None:
    """The address that the text is, if it is one."""
    with contextlib.suppress(ValueError):
        return str(ip(name))
    return None


def within(address: str, cidrs: Iterable[str]) -> bool:
    return any(ip(address) in network(cidr) for cidr in cidrs)


@functools.cache
def number(address: str) -> int:
    """IPv6 comes after all of IPv4."""
    family, first = (socket.AF_INET6, _FIRST_IPV6) if ":" in address else (socket.AF_INET, 0)
    try:
        return first + int.from_bytes(socket.inet_pton(family, address), "big")
    except (OSError, ValueError):
        return first + int(ip(address))


@functools.cache
def span(cidr: str) -> range:
    """The `number`s of a network, for where `within` is too slow."""
    first = number(str(network(cidr).network_address))
    return range(first, first + network(cidr).num_addresses)


_PRIVATE = (
    *(("loopback", span(cidr)) for cidr in ("127.0.0.0/8", "::1/128")),
    *(("link-local", span(cidr)) for cidr in ("169.254.0.0/16", "fe80::/10")),
)


def why_private(address: Address) -> str | None:
    """Why other nodes cannot use this address, where its kind alone says so."""
    return _why_private(address.ip, address.interface)


@functools.cache
def _why_private(address: str, interface: str) -> str | None:
    own = number(address)
    for kind, numbers in _PRIVATE:
        if own in numbers:
            return kind
    return "a container bridge" if _CONTAINER_INTERFACES.match(interface) else None


def _works(address: Address, view: Network) -> bool:
    return not why_private(address) and view.interfaces[address.interface].running


def working_addresses(view: Network) -> list[Address]:
    return [item for item in view.addresses if _works(item, view)]


def management_address(snapshot: Snapshot, connection_address: str | None) -> Address | None:
    """Where Ansible reaches the node, or else the interface of its default route."""
    view = snapshot.job.network
    defaults = (route.interface for route in view.routes if route.destination.endswith("/0"))
    reached = (item for item in view.addresses if item.ip in (snapshot.host.ssh_address, connection_address))
    routed = (item for interface in defaults for item in view.addresses if item.interface == interface)
    return next((item for item in chain(reached, routed) if _works(item, view)), None)
