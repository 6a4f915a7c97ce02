"""The kernel settings that rails need: ARP on a shared subnet, and room for every neighbour."""

from __future__ import annotations

from typing import Iterable

from ..._common.commands import read_value
from .link import HEADER, Link

FILE = "/etc/sysctl.d/90-railyard-links.conf"

# Stop ARP flux, and accept packets whose replies the main table would route through another interface.
_SHARED_SUBNET = {"arp_ignore": 1, "arp_announce": 2, "rp_filter": 2}


def current(name: str) -> str:
    return read_value(f"/proc/sys/{name}")


def settings(links: Iterable[Link], neighbours: int) -> dict[str, int]:
    """Return the wanted sysctls.

    Their names have slashes, since an interface's name may have dots. A neighbour table is never made smaller.
    """
    wanted = {
        f"net/ipv4/conf/{link.interface}/{name}": value
        for link in links
        if link.source_routed and link.version == 4
        for name, value in _SHARED_SUBNET.items()
    }
    size = max(8192, 4 * neighbours)
    for family in ("ipv4", "ipv6"):
        for level, entries in ((3, size), (2, size // 2), (1, size // 8)):
            if present := current(name := f"net/{family}/neigh/default/gc_thresh{level}"):
                wanted[name] = max(entries, int(present))
    return wanted


def file_text(wanted: dict[str, int]) -> str:
    return HEADER + "".join(f"{name} = {value}\n" for name, value in wanted.items())


def set_now(name: str, value: int) -> None:
    with open(f"/proc/sys/{name}", "w") as file:
        file.write(f"{value}\n")
