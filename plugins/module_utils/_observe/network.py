"""Interfaces, addresses and routes."""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import ipaddress
import socket
from typing import Any, Iterator

from .._common.commands import read_number, read_value
from .._model.snapshot import Address, Interface, Network
from . import netlink
from .stacked import lower_interfaces

_MAX_ROUTES = 256
_STRICT = 1
# With arp_ignore at 3 to 7, Linux still answers for the addresses of every interface.
_IGNORES_OTHER_INTERFACES = (1, 2, 8)
_UP, _LOOPBACK, _RUNNING, _NOARP = 0x1, 0x8, 0x40, 0x80

# The position of the address in sockaddr_in and sockaddr_in6.
_ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class _IfAddrs(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("netmask", ctypes.c_void_p),
    )


def _getifaddrs() -> Iterator[Any]:
    libc = ctypes.CDLL(None, use_errno=True)
    head = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(head)):
        raise OSError(ctypes.get_errno(), "getifaddrs failed")
    try:
        pointer = head.value
        while pointer:
            entry = _IfAddrs.from_address(pointer)
            yield entry
            pointer = entry.next
    finally:
        libc.freeifaddrs(head)


def _vlan_parent(name: str) -> str | None:
    directory = f"/sys/class/net/{name}"
    lower = iter(lower_interfaces(directory))
    return next(lower, None) if "DEVTYPE=vlan" in read_value(f"{directory}/uevent") else None


def _setting(name: str, setting: str) -> int:
    """Return an IPv4 setting of an interface. The kernel takes the larger of its own value and that for all."""
    return max(read_number(f"/proc/sys/net/ipv4/conf/{scope}/{setting}") or 0 for scope in ("all", name))


def _interface(name: str, flags: int) -> Interface:
    return Interface(
        name=name,
        up=bool(flags & _UP),
        running=bool(flags & _RUNNING),
        loopback=bool(flags & _LOOPBACK),
        arp=not flags & _NOARP,
        mtu=read_number(f"/sys/class/net/{name}/mtu") or 0,
        mac=read_value(f"/sys/class/net/{name}/address"),
        vlan_parent=_vlan_parent(name),
        arp_flux=not (_setting(name, "arp_ignore") in _IGNORES_OTHER_INTERFACES or _setting(name, "arp_filter")),
        arp_follows_routes=bool(_setting(name, "arp_filter")) or _setting(name, "rp_filter") == _STRICT,
        rate_gbps=(read_number(f"/sys/class/net/{name}/speed") or 0) / 1000 or None,
    )


def _with_egress_interfaces(addresses: list[Address]) -> Iterator[Address]:
    """Set `leaves_by` on the addresses whose subnet is on more than one interface."""
    subnets = [ipaddress.ip_network(f"{item.ip}/{item.prefix_length}", strict=False) for item in addresses]
    interfaces = collections.defaultdict(set)
    for item, subnet in zip(addresses, subnets):
        interfaces[subnet].add(item.interface)
    own = {item.ip for item in addresses}
    for item, subnet in zip(addresses, subnets):
        egress = None
        if len(interfaces[subnet]) > 1 and not (subnet.version == 6 and subnet.is_link_local):
            # This is only a route lookup. No packet is sent to the address.
            other = next((str(host) for host in subnet.hosts() if str(host) not in own), item.ip)
            egress = netlink.interface_to(other, item.ip)
        yield dataclasses.replace(item, leaves_by=egress)


def observe_network() -> Network:
    interfaces: dict[str, Interface] = {}
    addresses = []
    for entry in _getifaddrs():
        label = entry.name.decode(errors="replace")
        name = label.partition(":")[0]
        if name not in interfaces:
            interfaces[name] = _interface(name, entry.flags)
        family: Any = ctypes.c_ushort.from_address(entry.address).value if entry.address else None
        if span := _ADDRESS_BYTES.get(family):
            ip, mask = (ctypes.string_at(pointer, span.stop)[span] for pointer in (entry.address, entry.netmask))
            prefix_length = bin(int.from_bytes(mask, "big")).count("1")
            addresses.append(Address(label, name, str(ipaddress.ip_address(ip)), prefix_length))
    widest_first = sorted(netlink.routes(), key=lambda route: int(route.destination.partition("/")[2]))
    return Network(interfaces, tuple(_with_egress_interfaces(addresses)), tuple(widest_first[:_MAX_ROUTES]))
