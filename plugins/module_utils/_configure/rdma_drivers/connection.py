"""Whether reloading the adapters' driver would cut the connection that Ansible uses."""

from __future__ import annotations

import os
from typing import Iterable, Iterator

from ..._common.commands import entries


def lowest_interfaces(name: str, root: str) -> Iterator[str]:
    """What lies under bonds, bridges and VLANs."""
    below = [entry[len("lower_") :] for entry in entries(f"{root}/class/net/{name}") if entry.startswith("lower_")]
    if not below:
        yield name
    for lower in below:
        # A bridge's ports to containers and guests lead nowhere else.
        yield from (item for item in lowest_interfaces(lower, root) if not item.startswith(("veth", "vnet", "tap")))


def why_reload_cuts(interfaces: Iterable[str], root: str = "/sys") -> str | None:
    """A reload takes down every ConnectX function, not only those of the rails."""
    ways = [(name, lowest) for name in sorted(interfaces) for lowest in lowest_interfaces(name, root)]
    for name, lowest in ways:
        driver = f"{root}/class/net/{lowest}/device/driver"
        if not os.path.islink(driver):
            return f"Ansible comes in over {name}, and the adapter under that is not known"
        if os.path.basename(os.readlink(driver)).startswith(("mlx4", "mlx5")):
            return f"Ansible comes in over {name}{'' if name == lowest else f' on {lowest}'}, which it would take down"
    return None if ways else "the interface that Ansible comes in over is not known"
