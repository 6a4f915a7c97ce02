"""Choose the perftest options for sending from GPU memory, as NCCL does with GPUDirect RDMA."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from .._common.commands import entries
from .._observe import pci
from . import perftest

_BY_ADDRESS, _DMA_BUF = "--use_cuda_bus_id", "--use_cuda_dmabuf"


class Memory(NamedTuple):
    """The perftest options that select GPU memory. Without options, host memory is used."""

    options: tuple[str, ...] = ()
    why_host: str | None = None


def nearest_gpu(device: str, sys: str = "/sys", proc: str = "/proc") -> str | None:
    """Return the closest GPU on the HCA's PCIe switch, if any. NCCL itself reaches the others through host memory."""
    bridges = set(pci.bridges_above(f"{sys}/class/infiniband/{device}/device"))
    shared = {
        gpu: len(bridges.intersection(pci.bridges_above(f"{sys}/bus/pci/devices/{gpu}")))
        for gpu in entries(f"{proc}/driver/nvidia/gpus")
    }
    return max((gpu for gpu in shared if shared[gpu]), key=shared.__getitem__, default=None)


def choose_memory(gpu: str | None, methods: Sequence[str], usage: str) -> Memory:
    """Return the memory to test. `methods` are the node's GPUDirect methods, and `usage` is perftest's help text."""
    offered = set(re.findall(r"--\w+", usage))
    if _BY_ADDRESS not in offered:
        return Memory(why_host="perftest was built without CUDA")
    if not gpu:
        return Memory(why_host="no GPU shares a PCIe switch with the adapter")
    if "dma-buf" in methods and _DMA_BUF in offered:
        return Memory((f"{_BY_ADDRESS}={gpu}", _DMA_BUF))
    if "peermem" in methods:
        return Memory((f"{_BY_ADDRESS}={gpu}",))
    return Memory(why_host="perftest was built without DMA-BUF, and nvidia_peermem is not loaded")


def memory_for(device: str, methods: Sequence[str]) -> Memory:
    return choose_memory(nearest_gpu(device), methods, perftest.usage()) if methods else Memory()
