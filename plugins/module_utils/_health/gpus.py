"""Compare the number of GPUs with the reference, without disturbing the jobs that use them."""

from __future__ import annotations

import contextlib

from .._common.commands import Output, run
from .._model.gpu_vendors import GPU_VENDORS, NVIDIA
from .._model.reference import KnownGpus, Loss, Repair
from .._observe import amdgpu, pci
from .._observe.accelerators import unsupported_accelerators
from .._observe.nvidia_health import parse_gpus
from .reading import UnreadableError, require_listing

_HEADER_BYTES = 64


def _has_fallen_off(address: str) -> bool:
    """Return whether a device no longer answers. The kernel keeps listing it, and every read gives ones."""
    with contextlib.suppress(FileNotFoundError), open(
        f"/sys/bus/pci/devices/{address}/config", "rb", buffering=0
    ) as config:
        return bool(config.read(_HEADER_BYTES) == b"\xff" * _HEADER_BYTES)
    return False


def _lost_on_bus(node: str, known: KnownGpus) -> str | None:
    vendor = GPU_VENDORS[known.vendor]
    require_listing("/sys/bus/pci/devices")
    on_bus = [item.address for item in pci.functions(vendor.pci_id) if vendor.is_gpu(item.kind, item.model)]
    if len(on_bus) < known.on_bus:
        return f"{node} has {len(on_bus)} GPUs on its PCI bus, but had {known.on_bus}."
    if fallen := list(filter(_has_fallen_off, on_bus)):
        return f"On {node}, the GPU at {', '.join(fallen)} has fallen off the PCI bus."
    bound = require_listing("/proc/driver/nvidia/gpus", may_be_absent=True) if vendor is NVIDIA else amdgpu.bound_gpus()
    unbound = [address for address in on_bus if address not in bound]
    if len(on_bus) - len(unbound) < known.with_driver:
        return f"On {node}, the {vendor.title} driver is no longer bound to the GPU at {', '.join(unbound)}."
    return None


def _lost_in_driver(node: str, known: KnownGpus, timeout_s: float) -> str | None:
    output = run(["nvidia-smi", "-q"], timeout_s)
    gpus = list(parse_gpus(output.text, Output(False, "")))
    if not gpus and "No devices were found" not in output.text:
        raise UnreadableError(f"nvidia-smi lists no GPU: {output.text[:200] or 'it printed nothing'}")
    count = sum(not gpu.lost for gpu in gpus)
    return f"nvidia-smi on {node} finds {count} GPUs, but found {known.listed}." if count < known.listed else None


def lost_gpu(node: str, known: KnownGpus, timeout_s: float) -> Loss | None:
    summary = None
    if known.on_bus:
        summary = _lost_on_bus(node, known)
    elif known.listed:
        summary = _lost_in_driver(node, known, timeout_s)
    elif known.unsupported:
        require_listing("/sys/bus/pci/devices")
        if (count := len(unsupported_accelerators(has_gpus=False))) < known.unsupported:
            summary = f"{node} has {count} accelerators on its PCI bus, but had {known.unsupported}."
    text = "Check the kernel log. A GPU that fell off the bus needs a power cycle, and a new kernel needs its driver."
    tag = ("--grep", GPU_VENDORS[known.vendor].kernel_log_tag) if known.on_bus or known.listed else ()
    return Loss("gpu-missing", summary, (Repair(text, ("journalctl", "--dmesg", *tag)),)) if summary else None
