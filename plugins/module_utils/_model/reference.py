"""What one node had in a good validation, and what it has lost since."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .gpu_vendors import GpuVendorName
from .snapshot import Gid, Route

MAIN_TABLE = 254


@dataclass(frozen=True)
class KnownPort:
    """An RDMA port that was active. What is None or 0 is not compared."""

    name: str
    driver: str
    gbps: float = 0
    bond_members: int = 0
    """How many links of its bond were up."""
    pci_address: str | None = None
    pcie_gbps: float = 0
    gid: Gid | None = None
    """The RoCE GID that NCCL used."""
    gid_is_pinned: bool = False
    """NCCL takes the GID by its index, and so would not follow it to another."""
    pkey: int = 0
    """The partition key that NCCL used."""
    pkey_index: int | None = None
    """None if NCCL looks the key up by its value."""


@dataclass(frozen=True)
class KnownInterface:
    """An interface that had a link. What is None or 0 is not compared."""

    name: str
    mtu: int = 0
    gbps: float = 0
    address: str | None = None
    """With its prefix length."""
    other_addresses: tuple[str, ...] = ()
    routes: tuple[Route, ...] = ()
    peers: tuple[str, ...] = ()
    """A few addresses that it reached. They are only looked up in the routing tables."""
    by_source: bool = False
    by_port: bool = False
    """Whether those lookups needed the source address, and the interface too."""


@dataclass(frozen=True)
class KnownRail:
    name: str
    interface: KnownInterface | None = None
    port: KnownPort | None = None


@dataclass(frozen=True)
class KnownGpus:
    vendor: GpuVendorName = "nvidia"
    on_bus: int = 0
    with_driver: int = 0
    listed: int = 0
    """How many nvidia-smi listed, where the PCI bus showed none."""
    unsupported: int = 0


@dataclass(frozen=True)
class NodeReference:
    node: str
    hostname: str
    fabric: str
    validated_at: str
    rails: tuple[KnownRail, ...]
    gpus: KnownGpus
    efa_ports: tuple[KnownPort, ...]

    def is_of(self, hostname: str) -> bool:
        return short_name(self.hostname) == short_name(hostname)


def short_name(hostname: str) -> str:
    return hostname.lower().partition(".")[0]


class Repair(NamedTuple):
    """One step of a fix, with the command that root runs on the node if it has one."""

    text: str
    argv: tuple[str, ...] = ()
    disruptive: bool = False


class Loss(NamedTuple):
    """Something that the node no longer has, under the finding code that a validation would give it."""

    code: str
    summary: str
    fix: tuple[Repair, ...]
    rail: str | None = None
    is_error: bool = True
