"""AWS's Elastic Fabric Adapter, and the software through which NCCL uses it."""

from __future__ import annotations

from .._common.frozen import frozen

EFA_DRIVER = "efa"
EFA_PROVIDER = "efa"
"""libfabric's name for its EFA provider."""


@frozen
class Libfabric:
    """What the libfabric that NCCL's plugin is linked with reports."""

    path: str
    version: str
    built_with_efa: bool
    devices: tuple[str, ...]
    """The RDMA devices that its EFA provider lists."""


@frozen
class OfiPlugin:
    """The result of loading NCCL's network plugin as NCCL does. `path` is None if none with libfabric loads."""

    path: str | None = None
    libfabric: Libfabric | None = None
    errors: tuple[str, ...] = ()
    """Why each name that NCCL tries is of no use, or why libfabric gave no answer."""
    installed: tuple[str, ...] = ()
    """The copies of aws-ofi-nccl in its usual directories, whether or not NCCL looks there."""


@frozen
class Efa:
    functions: dict[str, bool]
    """Whether the driver is bound to each EFA function on the bus, by PCI address."""
    plugin: OfiPlugin
    instance_type: str = ""
    driver_version: str = ""
    """Empty for the kernel's own driver."""
    huge_pages: int | None = None
    """How many pages of 2 MiB are reserved, or None if that is unknown."""
