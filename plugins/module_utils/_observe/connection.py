"""Find the interfaces that Ansible's own connection uses, which provisioning must not take down."""

from __future__ import annotations

import re

from .._common.commands import first_match, read
from . import netlink
from .network import observe_network


def ssh_addresses() -> tuple[str, str] | None:
    """Return the client's and the node's address. sudo drops SSH_CONNECTION, so parent processes are searched too."""
    pid = "self"
    while pid != "0":
        found = re.search(r"(?:^|\0)SSH_CONNECTION=([^%\s]+)\S* \d+ ([^%\s]+)", read(f"/proc/{pid}/environ"))
        if found:
            return found[1], found[2]
        pid = first_match(r"^PPid:\s*(\d+)", read(f"/proc/{pid}/status")) or "0"
    return None


def connection_interfaces() -> set[str]:
    """Return the connection's incoming and outgoing interfaces. Without ssh, the default routes are the best guess."""
    network = observe_network()
    addresses = ssh_addresses()
    if not addresses:
        return {route.interface for route in network.routes if route.destination.endswith("/0") and route.interface}
    client, local = addresses
    names = {item.interface for item in network.addresses if item.ip == local}
    return {name for name in (*names, netlink.interface_to(client, local)) if name}
