"""A node as the device plugins will see it, read from sysfs, /dev and /proc."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Iterator

from .._common.commands import entries, numbered_entries, read, read_value

OWN_VARIABLE = "RAILYARD_NODE"
"""Set in the plugins that Railyard deploys, and in no others."""

_NETWORK_CLASS = "0x02"
_PROGRAMS = {"k8s-rdma-shared-dp": "rdma", "nvidia-device-plugin": "gpu"}


@dataclass(frozen=True)
class Function:
    """A PCI network controller. The RDMA plugin looks at nothing else."""

    address: str
    vendor: str
    model: str
    interface: str
    """The first interface in byte order, if any. The plugin compares its selector with no other."""
    devices: tuple[str, ...]


@dataclass(frozen=True)
class NodeFacts:
    functions: tuple[Function, ...] = ()
    with_umad: tuple[str, ...] = ()
    with_uverbs: tuple[str, ...] = ()
    rdma_cm: bool = False
    exclusive: bool = False
    """Whether each RDMA device belongs to only one network namespace."""
    kubelet_name: str = ""
    """The running kubelet's --hostname-override."""
    other_plugins: tuple[str, ...] = ()
    """The kinds of device plugin that run here and were not deployed by Railyard."""


def _functions(root: str) -> Iterator[Function]:
    for address in entries(f"{root}/sys/bus/pci/devices"):
        directory = f"{root}/sys/bus/pci/devices/{address}"
        if read_value(f"{directory}/class").startswith(_NETWORK_CLASS):
            vendor, model = (read_value(f"{directory}/{name}")[2:] for name in ("vendor", "device"))
            interface = min(entries(f"{directory}/net"), default="")
            yield Function(address, vendor, model, interface, tuple(entries(f"{directory}/infiniband")))


def _devices_with(directory: str, prefix: str) -> tuple[str, ...]:
    return tuple(read_value(f"{directory}/{name}/ibdev") for name in entries(directory) if name.startswith(prefix))


def observe_node(root: str = "") -> NodeFacts:
    kubelet_name, others = "", set()
    for pid in numbered_entries(f"{root}/proc"):
        argv = read(f"{root}/proc/{pid}/cmdline").split("\0")
        program = os.path.basename(argv[0])
        if program == "kubelet" and (override := re.search(r"--hostname-override[= ](\S+)", " ".join(argv))):
            kubelet_name = override[1]
        elif program in _PROGRAMS:
            # Only root can read another user's environment, and without it the plugin's owner is unknown.
            variables = read(f"{root}/proc/{pid}/environ")
            if variables and f"{OWN_VARIABLE}=" not in variables:
                others.add(_PROGRAMS[program])
    return NodeFacts(
        functions=tuple(_functions(root)),
        with_umad=_devices_with(f"{root}/sys/class/infiniband_mad", "umad"),
        with_uverbs=_devices_with(f"{root}/sys/class/infiniband_verbs", "uverbs"),
        rdma_cm=os.path.exists(f"{root}/dev/infiniband/rdma_cm"),
        exclusive=read_value(f"{root}/sys/module/ib_core/parameters/netns_mode") == "N",
        kubelet_name=kubelet_name,
        other_plugins=tuple(sorted(others)),
    )
