"""What a node shows about the purpose of its RDMA devices. Discovery tells rails from other ports by it."""

from __future__ import annotations

from .._common.frozen import frozen


@frozen
class DeviceRole:
    near_gpus: tuple[str, ...] = ()
    """The PCI addresses of the GPUs that share a PCIe switch with the device."""
    manages_nvswitches: bool = False
