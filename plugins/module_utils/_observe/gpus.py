"""The host's GPUs and their support for GPUDirect RDMA."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import replace

from .._common.commands import entries, first_match, read, read_value, run
from .._model.gpu_vendors import AMD, NVIDIA, GpuVendor
from .._model.snapshot import Gpus
from . import amdgpu, pci
from .accelerators import gpus_on_bus, unsupported_accelerators

_NVSWITCH = "0x0680"
_CONNECTX7, _INFINIBAND = "0x1021", "0x0207"
_BRIDGE_FUNCTIONS = 4
_PEERMEM = ("kernel/mm/memory_peers/nv_mem", "kernel/mm/memory_peers/nv_mem_nc", "module/nvidia_peermem")
KERNEL_WITH_DMA_BUF = (5, 12)


def is_virtual_machine(proc: str = "/proc") -> bool:
    return bool(re.search(r"^flags.* hypervisor\b", read(f"{proc}/cpuinfo"), re.MULTILINE))


def _is_fabric_manager_running(commands: str) -> bool:
    started = any(line.partition("\0")[0].endswith("nv-fabricmanager") for line in commands.split("\n"))
    return started or run(["systemctl", "is-active", "nvidia-fabricmanager"]).ok


def nvswitch_adapters(sys: str = "/sys") -> list[str]:
    """Return the PCI addresses of the ConnectX functions that manage NVSwitches.

    From HGX B200 on, the NVSwitches are behind such an adapter and not on the PCI bus. Its VPD says so, but only root
    can read that. Other users know it by its four InfiniBand functions, where a network card has one or two.
    """
    found = list(pci.functions(pci.MELLANOX, sys))
    vpds = {function.address: read(f"{sys}/bus/pci/devices/{function.address}/vpd") for function in found}
    # Not every function of that adapter has SW_MNG in its VPD.
    slots = {address[:-1] for address, vpd in vpds.items() if "SW_MNG" in vpd}
    unread = Counter(
        address[:-1]
        for address, kind, model in found
        if model == _CONNECTX7 and kind.startswith(_INFINIBAND)
        if not vpds[address]
    )
    slots.update(slot for slot, count in unread.items() if count == _BRIDGE_FUNCTIONS)
    return [address for address in vpds if address[:-1] in slots]


def has_nvswitches(sys: str = "/sys") -> bool:
    on_bus = any(function.kind.startswith(_NVSWITCH) for function in pci.functions(NVIDIA.pci_id, sys))
    return on_bus or bool(nvswitch_adapters(sys))


def _nvidia_driver(gpus: Gpus, commands: str, sys: str, proc: str) -> Gpus:
    kernel = tuple(map(int, re.findall(r"[0-9]{1,9}", read_value(f"{proc}/sys/kernel/osrelease"))[:2]))
    # A container may see only its own GPUs in /proc.
    bound = (address for address in entries(f"{sys}/bus/pci/drivers/nvidia") if address in gpus.on_bus)
    return replace(
        gpus,
        with_driver=tuple(dict.fromkeys([*bound, *entries(f"{proc}/driver/nvidia/gpus")])),
        driver_version=read_value(f"{sys}/module/nvidia/version"),
        peermem=any(os.path.exists(f"{sys}/{directory}/version") for directory in _PEERMEM),
        dma_buf="Open Kernel Module" in read(f"{proc}/driver/nvidia/version") and kernel >= KERNEL_WITH_DMA_BUF,
        needs_fabric_manager=has_nvswitches(sys) and not _is_fabric_manager_running(commands),
    )


def _amd_driver(gpus: Gpus, _commands: str, sys: str, proc: str) -> Gpus:
    return replace(
        gpus,
        with_driver=tuple(address for address in amdgpu.bound_gpus(sys) if address in gpus.on_bus),
        # The kernel's own amdgpu has no version.
        driver_version=read_value(f"{sys}/module/amdgpu/version"),
        peermem=amdgpu.has_peer_memory(sys, proc),
        dma_buf=amdgpu.has_dma_buf(proc),
    )


def _nvidia_ids(_sys: str, proc: str) -> dict[str, str]:
    """Return the GPUs that this process has. A container may see all in /proc, and has files only for its own."""
    gpus, dev = f"{proc}/driver/nvidia/gpus", f"{os.path.dirname(proc).rstrip('/')}/dev"
    minors = {
        name: first_match(r"^Device Minor:\s*([0-9]+)", read(f"{gpus}/{name}/information")) for name in entries(gpus)
    }
    own = [address for address, minor in minors.items() if os.path.exists(f"{dev}/nvidia{minor}")]
    return {address: address for address in own or minors}


def _amd_ids(sys: str, _proc: str) -> dict[str, str]:
    devices, _error = amdgpu.usable_devices(sys, f"{os.path.dirname(sys).rstrip('/')}/dev")
    ids: dict[str, str] = {}
    for ordinal, index in enumerate(AMD.visible(len(devices), os.environ)):
        if index is not None:
            ids.setdefault(devices[index].pci_address, str(ordinal))
    return ids


_DRIVERS = {NVIDIA: _nvidia_driver, AMD: _amd_driver}
_RUNTIME_IDS = {NVIDIA: _nvidia_ids, AMD: _amd_ids}


def runtime_ids(vendor: GpuVendor, sys: str = "/sys", proc: str = "/proc") -> dict[str, str]:
    """Return, by PCI address, the value by which perftest selects each GPU in this process's environment."""
    return _RUNTIME_IDS[vendor](sys, proc)


def _nics(sys: str) -> list[str]:
    """Return the PCI addresses of the RDMA NICs of every make."""
    devices = (f"{sys}/class/infiniband/{name}/device" for name in entries(f"{sys}/class/infiniband"))
    with_driver = (os.path.basename(os.path.realpath(device)) for device in devices if os.path.exists(device))
    return sorted({*with_driver, *(adapter.pci_address for adapter in pci.read_adapters(sys))})


def observe_gpus(commands: str, sys: str = "/sys", proc: str = "/proc") -> Gpus:
    """Read the state of the GPUs. `commands` are the command lines of the host's processes."""
    vendor, functions = gpus_on_bus(sys)
    unsupported = unsupported_accelerators(bool(vendor), sys)
    if not vendor:
        return Gpus(unsupported=unsupported)
    addresses = tuple(function.address for function in functions)
    gpus = Gpus(
        on_bus=addresses,
        model=functions[-1].model,
        # A virtual machine must keep ACS on.
        redirecting_bridges=() if is_virtual_machine(proc) else pci.redirecting_bridges(addresses, _nics(sys), sys),
        vendor=vendor.name,
        unsupported=unsupported,
    )
    return _DRIVERS[vendor](gpus, commands, sys, proc)
