"""What makes perftest send from a GPU's memory, as NCCL does with GPUDirect."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple, Sequence

from .._common.commands import entries, find_tool, run
from .._observe import pci
from .._observe.rdma import PERFTEST

_BY_ADDRESS, _DMA_BUF = "--use_cuda_bus_id", "--use_cuda_dmabuf"


class Memory(NamedTuple):
    """With no options it is the host's."""

    options: tuple[str, ...] = ()
    why_host: str | None = None


def nearest_gpu(device: str, sys: str = "/sys", proc: str = "/proc") -> str | None:
    """Only one on the adapter's PCIe switch counts. NCCL itself goes through the host's memory to reach the others."""
    above = set(pci.bridges_above(f"{sys}/class/infiniband/{device}/device"))
    shared = {
        gpu: len(above.intersection(pci.bridges_above(f"{sys}/bus/pci/devices/{gpu}")))
        for gpu in entries(f"{proc}/driver/nvidia/gpus")
    }
    return max((gpu for gpu in shared if shared[gpu]), key=shared.__getitem__, default=None)


def choose(gpu: str | None, ways: Sequence[str], usage: str) -> Memory:
    """`ways` are those that the node has, of dma-buf and peermem, and `usage` is perftest's help."""
    offered = set(re.findall(r"--\w+", usage))
    if _BY_ADDRESS not in offered:
        return Memory(why_host="perftest was built without CUDA")
    if not gpu:
        return Memory(why_host="no GPU shares a PCIe switch with the adapter")
    if "dma-buf" in ways and _DMA_BUF in offered:
        return Memory((f"{_BY_ADDRESS}={gpu}", _DMA_BUF))
    if "peermem" in ways:
        return Memory((f"{_BY_ADDRESS}={gpu}",))
    return Memory(why_host="perftest was built without DMA-BUF, and nvidia_peermem is not loaded")


@functools.lru_cache(maxsize=None)
def _usage() -> str:
    # It exits with 1 after its help, and run() would then prefer whatever libibverbs had warned of.
    return run(["sh", "-c", '"$0" --help; true', find_tool(PERFTEST) or PERFTEST]).text


def memory_for(device: str, ways: Sequence[str]) -> Memory:
    return choose(nearest_gpu(device), ways, _usage()) if ways else Memory()
