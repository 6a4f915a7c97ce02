"""Load GPUDirect's kernel modules and clear PCIe ACS. The boot service runs this file."""

from __future__ import annotations

import glob
import os
import struct
from dataclasses import dataclass
from functools import partial
from typing import Callable, Iterable, Iterator

from ..._common.commands import read
from ..._observe import pci
from ..._observe.gpus import observe_gpus
from ..boot_settings import read_settings
from ..change import Change, Machine, ProvisionError, apply_at_boot

ROLE, PEERMEM = "gpudirect", "nvidia_peermem"

# Request redirect, completion redirect and egress control, as the kernel's own pci=disable_acs_redir.
_REDIRECTION = 0x2C


@dataclass(frozen=True)
class GpudirectSettings:
    """The boot service's settings."""

    modules: tuple[str, ...] = ()
    clear_acs: bool = False


def is_loaded(machine: Machine, module: str) -> bool:
    return os.path.isdir(f"{machine.root}/sys/module/{module}")


def _load(machine: Machine, module: str) -> None:
    try:
        machine.check_output(["modprobe", module])
    except ProvisionError as error:
        if module != PEERMEM:
            raise
        raise ProvisionError(
            f"{error} It needs an RDMA stack with the peer-memory interface, such as DOCA-OFED, and the GPU driver "
            "must have been built after that stack was installed. DMA-BUF needs neither."
        ) from None


def module_changes(machine: Machine, modules: Iterable[str]) -> list[Change]:
    return [Change(f"load {name}", partial(_load, machine, name)) for name in modules if not is_loaded(machine, name)]


def _clear(directory: str) -> None:
    if control := pci.read_acs(directory):
        with open(f"{directory}/config", "r+b", buffering=0) as config:
            config.seek(control.offset)
            config.write(struct.pack("<H", control.value & ~_REDIRECTION))
    if not (now := pci.read_acs(directory)) or now.value & _REDIRECTION:
        raise ProvisionError(
            f"The bridge {os.path.basename(directory)} keeps ACS redirection on. Turn it off in the BIOS."
        )


def _passed_through(machine: Machine, bridge: str) -> Iterator[str]:
    """Yield the devices below the bridge's switch that may be passed through to virtual machines."""
    switch = os.path.dirname(os.path.realpath(f"{machine.root}/sys/bus/pci/devices/{bridge}"))
    for link in glob.glob(f"{machine.root}/sys/bus/pci/devices/*/driver"):
        device = os.path.realpath(os.path.dirname(link))
        if "vfio" in os.path.basename(os.path.realpath(link)) and device.startswith(f"{switch}/"):
            yield os.path.basename(device)


def acs_changes(machine: Machine) -> list[Change]:
    """Return the changes that clear ACS redirection.

    The bridges are found again each time, since their addresses change when a card is added.
    """
    bridges = observe_gpus("", f"{machine.root}/sys", f"{machine.root}/proc").redirecting_bridges
    if bridges is None:
        raise ProvisionError("The bridges' PCI configuration cannot be read.")
    if bridges and "config_acs=" in read(f"{machine.root}/proc/cmdline"):
        raise ProvisionError("The kernel option pci=config_acs sets ACS on purpose.")
    if isolated := sorted({device for bridge in bridges for device in _passed_through(machine, bridge)}):
        raise ProvisionError(f"VFIO has {', '.join(isolated)}, and relies on ACS for isolation.")
    return [
        Change(f"clear ACS redirection on {bridge}", partial(_clear, f"{machine.root}/sys/bus/pci/devices/{bridge}"))
        for bridge in bridges
    ]


def restore(machine: Machine, stored: GpudirectSettings) -> Iterator[Callable[[], list[Change]]]:
    """Yield a planner for each setting that is reapplied at boot."""
    if stored.clear_acs:
        yield partial(acs_changes, machine)
    for module in stored.modules:
        yield partial(module_changes, machine, [module])


if __name__ == "__main__":
    apply_at_boot(restore(Machine(), read_settings(Machine(), ROLE, GpudirectSettings) or GpudirectSettings()))
