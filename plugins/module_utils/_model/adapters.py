"""What some adapters have beside a port and its PCI function: bonded links, and a second path to a GPU."""

from __future__ import annotations

from .._common.frozen import frozen

DATA_DIRECT = "data-direct"
"""The GPUDirect method that goes through an adapter's DMA function. It needs DMA-BUF too."""


@frozen
class BondMember:
    name: str
    up: bool
    active: bool
    """Whether the bond sends over it. A standby is not active, nor is a link that LACP has left out."""
    rate_gbps: float | None


@frozen
class Bond:
    name: str
    mode: str
    """As the kernel names it, such as 802.3ad or active-backup."""
    members: tuple[BondMember, ...]


@frozen
class Bridge:
    address: str
    acs: int | None
    """Its ACS control register, or None if it has none or only root can read it."""


@frozen
class DataDirect:
    """The DMA function of a ConnectX-8 or later, and the GPU on its PCIe switch."""

    function: str
    gpu: str
    iommu_groups: tuple[str, str]
    """Those of the function and of the GPU. They are empty without an IOMMU."""
    root_port: Bridge
    to_function: Bridge
    to_gpu: Bridge
    """These two are the ports of the switch at which the paths to the function and to the GPU part."""
