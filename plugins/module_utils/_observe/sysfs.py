"""RDMA ports, read from a sysfs tree."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import Iterator

from .._common.commands import entries, numbered_entries, read_number, read_value
from .._model.snapshot import Gid, Port
from .bonds import read_bond
from .pci import read_link

# Tables have up to 1,024 slots, and the kernel fills the lowest free one. In a pod, NVIDIA's driver shows those of
# the node and of other pods as empty, so the first may be anywhere.
_EMPTY_GIDS_AT_END = 64
_UNUSED_GIDS = ("::", "fe80::")
_ROCE_VERSIONS = {"IB/RoCE v1": 1, "RoCE v2": 2}


def _label(path: str) -> str:
    """Return a sysfs state without its number: `ACTIVE` for `4: ACTIVE`."""
    return read_value(path).rpartition(": ")[2]


def _gid(path: str) -> ipaddress.IPv6Address:
    try:
        return ipaddress.IPv6Address(read_value(path))
    except ValueError:
        return ipaddress.IPv6Address("::")


def _gids(port: str, roce: bool) -> Iterator[Gid]:
    last_used = -1
    for index in numbered_entries(f"{port}/gids"):
        if last_used >= 0 and index - last_used > _EMPTY_GIDS_AT_END:
            return
        value = _gid(f"{port}/gids/{index}")
        if str(value) not in _UNUSED_GIDS:
            last_used = index
            yield Gid(
                index=index,
                value=f"::ffff:{value.ipv4_mapped}" if value.ipv4_mapped else str(value),
                roce_version=_ROCE_VERSIONS.get(read_value(f"{port}/gid_attrs/types/{index}")) if roce else None,
                interface=read_value(f"{port}/gid_attrs/ndevs/{index}") or None,
            )


def _interfaces(root: str, device: str, number: int, gids: tuple[Gid, ...], roce: bool) -> tuple[str, ...]:
    names = [read_value(f"{device}/parent"), *(gid.interface for gid in gids)]
    for name in entries(f"{device}/device/net"):
        if read_value(f"{device}/device/net/{name}/dev_port") == str(number - 1):
            names.append(name)
    if gids and not roce:
        # An IPoIB interface's 20-byte address ends in its port's GUID, in every partition.
        guid = ipaddress.IPv6Address(gids[0].value).packed[8:].hex(":")
        for name in entries(f"{root}/class/net"):
            if read_value(f"{root}/class/net/{name}/address")[36:] == guid:
                names.append(name)
    return tuple(dict.fromkeys(name for name in names if name))


def _pkeys(port: str) -> dict[str, int]:
    values = {index: read_number(f"{port}/pkeys/{index}", 16) or 0 for index in entries(f"{port}/pkeys")}
    return {index: value for index, value in values.items() if value & 0x7FFF}


def _driver(device: str) -> str:
    if os.path.exists(f"{device}/parent"):
        return "rxe"
    link = f"{device}/device/driver"
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else ""


def _physical_function(device: str) -> str:
    """Return the name of a virtual function's parent. Its verbs file tells that in any network namespace."""
    parent = f"{device}/device/physfn"
    if not os.path.exists(parent):
        return ""
    names = (read_value(f"{parent}/infiniband_verbs/{name}/ibdev") for name in entries(f"{parent}/infiniband_verbs"))
    return next(names, "") or os.path.basename(os.path.realpath(parent))


def read_ports(root: str = "/sys") -> tuple[Port, ...]:
    verbs = f"{root}/class/infiniband_verbs"
    verbs_nodes = {read_value(f"{verbs}/{name}/ibdev"): name for name in entries(verbs)}
    ports = []
    for name in entries(f"{root}/class/infiniband"):
        device = f"{root}/class/infiniband/{name}"
        for number in numbered_entries(f"{device}/ports"):
            port = f"{device}/ports/{number}"
            link_layer = read_value(f"{port}/link_layer")
            roce = link_layer == "Ethernet"
            gids = tuple(_gids(port, roce))
            rate = re.match(r"[0-9]{1,6}(\.[0-9]+)?(?= |$)", read_value(f"{port}/rate"))
            interfaces = _interfaces(root, device, number, gids, roce)
            ports.append(
                Port(
                    device=name,
                    number=number,
                    driver=_driver(device),
                    firmware=read_value(f"{device}/fw_ver"),
                    verbs_node=verbs_nodes.get(name),
                    link_layer=link_layer,
                    state=_label(f"{port}/state"),
                    physical_state=_label(f"{port}/phys_state"),
                    rate_gbps=float(rate[0]) if rate else None,
                    lid=read_number(f"{port}/lid", 16) or 0,
                    interfaces=interfaces,
                    gids=gids,
                    model=read_value(f"{device}/board_id"),
                    node_guid=read_value(f"{device}/node_guid"),
                    pkeys={} if roce else _pkeys(port),
                    pci=read_link(f"{device}/device"),
                    bond=read_bond(device, interfaces, root),
                    physical_function=_physical_function(device),
                )
            )
    return tuple(ports)
