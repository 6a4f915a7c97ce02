"""What a node's GPUs, their driver and the kernel log say about the GPUs' health."""

from __future__ import annotations

from typing import Literal

from .._common.frozen import frozen

IMEX_CHANNELS = "/dev/nvidia-caps-imex-channels"

Recovery = Literal["unknown", "none", "reset", "reboot"]
Slowdown = Literal["thermal", "power brake", "unspecified"]
EventKind = Literal[
    "xid", "nonfatal_xid", "lost", "init_failed", "uncorrectable", "reset", "reset_failed", "worn_out", "throttled"
]


@frozen
class GpuFabric:
    """A GPU's registration with its NVSwitches, in nvidia-smi's words."""

    state: str
    status: str = ""
    multi_node: bool = False
    """Whether it has a cluster UUID, from which NCCL concludes that NVLink reaches other nodes."""
    faults: tuple[str, ...] = ()
    """The lines of the fabric's health that say that it is broken."""
    degraded: bool = False


@frozen
class GpuState:
    address: str
    name: str = ""
    serial_number: str = ""
    lost: bool = False
    """It no longer answers on the PCI bus."""
    error: str = ""
    """Why its health could not be read."""
    recovery: Recovery = "unknown"
    """What the driver says that it needs."""
    uncorrectable_errors: int | None = None
    """The ECC errors since the counters were last cleared. None if it does not count them."""
    pending_repairs: tuple[str, ...] = ()
    """The repairs of memory that wait for a reset."""
    only_correctable: bool = False
    """Whether those repairs are known to be for correctable errors alone."""
    failed_repairs: tuple[str, ...] = ()
    retired_pages: int = 0
    slowdowns: tuple[Slowdown, ...] = ()
    pcie_width: int = 0
    pcie_max_width: int = 0
    """The most that both the GPU and its slot have. Either width is 0 if it is unknown."""
    on_c2c: bool = False
    """It reaches a Grace CPU by NVLink-C2C, so its PCIe link carries no data."""
    partitioned: bool = False
    """MIG is on, which turns its NVLinks off."""
    links_up: int | None = None
    """How many of its NVLinks or XGMI links are up. None if that could not be read."""
    links_down: tuple[int, ...] = ()
    fabric: GpuFabric | None = None


@frozen
class GpuEvent:
    """The latest line of one kind that the driver has logged about a GPU since it was loaded."""

    address: str
    kind: EventKind
    text: str
    age_s: float = 0
    xid: int = 0


@frozen
class GpuHealth:
    gpus: tuple[GpuState, ...] = ()
    error: str = ""
    """Why the vendor's tool or driver gave nothing."""
    timed_out: bool = False
    events: tuple[GpuEvent, ...] = ()
    """The oldest first."""
    log_error: str = ""
    """Why the kernel log, or its older part, could not be read."""
    virtual: bool = False
    imex_error: str = ""
    """Why the IMEX daemon is not ready. It is asked only where NVLink reaches other nodes."""
