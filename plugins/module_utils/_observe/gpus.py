"""The host's GPUs and their support for GPUDirect RDMA."""

from __future__ import annotations

import os
import re

from .._common.commands import entries, read, read_value, run
from .._model.snapshot import Gpus
from . import pci

_DISPLAY, _NVSWITCH = "0x03", "0x0680"
_PEERMEM = ("kernel/mm/memory_peers/nv_mem", "kernel/mm/memory_peers/nv_mem_nc", "module/nvidia_peermem")
KERNEL_WITH_DMA_BUF = (5, 12)


def _is_fabric_manager_running(commands: str) -> bool:
    started = any(line.partition("\0")[0].endswith("nv-fabricmanager") for line in commands.split("\n"))
    return started or run(["systemctl", "is-active", "nvidia-fabricmanager"]).ok


def nvswitch_adapters(sys: str = "/sys") -> list[str]:
    """Return the PCI addresses of the ConnectX functions that manage NVSwitches.

    From HGX B200 on, the NVSwitches are behind such an adapter and not on the PCI bus. Only root can read the VPD that
    identifies it.
    """
    found = [function.address for function in pci.functions(pci.MELLANOX, sys)]
    # Not every function of that adapter has SW_MNG in its VPD.
    slots = {address[:-1] for address in found if "SW_MNG" in read(f"{sys}/bus/pci/devices/{address}/vpd")}
    return [address for address in found if address[:-1] in slots]


def has_nvswitches(sys: str = "/sys") -> bool:
    on_bus = any(function.kind.startswith(_NVSWITCH) for function in pci.functions(pci.NVIDIA, sys))
    return on_bus or bool(nvswitch_adapters(sys))


def observe_gpus(commands: str, sys: str = "/sys", proc: str = "/proc") -> Gpus:
    """Read the state of the NVIDIA GPUs. `commands` are the command lines of the host's processes."""
    gpus = [function for function in pci.functions(pci.NVIDIA, sys) if function.kind.startswith(_DISPLAY)]
    if not gpus:
        return Gpus()
    addresses = tuple(function.address for function in gpus)
    kernel = tuple(map(int, re.findall(r"[0-9]{1,9}", read_value(f"{proc}/sys/kernel/osrelease"))[:2]))
    # A virtual machine must keep ACS on.
    virtual = re.search(r"^flags.* hypervisor\b", read(f"{proc}/cpuinfo"), re.MULTILINE)
    adapters = [adapter.pci_address for adapter in pci.read_adapters(sys)]
    return Gpus(
        on_bus=addresses,
        model=gpus[-1].model,
        with_driver=tuple(entries(f"{proc}/driver/nvidia/gpus")),
        driver_version=read_value(f"{sys}/module/nvidia/version"),
        peermem=any(os.path.exists(f"{sys}/{directory}/version") for directory in _PEERMEM),
        dma_buf="Open Kernel Module" in read(f"{proc}/driver/nvidia/version") and kernel >= KERNEL_WITH_DMA_BUF,
        needs_fabric_manager=has_nvswitches(sys) and not _is_fabric_manager_running(commands),
        redirecting_bridges=() if virtual else pci.redirecting_bridges(addresses, adapters, sys),
    )
