"""How a synthetic GPU server is described, and the faults that can be put into one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

INFINIBAND, ETHERNET, EFA = "InfiniBand", "Ethernet", "Unknown"
GEN4_X16, GEN5_X16 = (16, 16), (32, 16)


@dataclass(frozen=True)
class Nic:
    device: str
    pci: str
    link_layer: str
    rate_gbps: int
    interface: str | None = None
    address: str | None = None
    switch: int | None = None
    """The number of its PCIe switch, or None if it has a root port to itself."""
    up: bool = True
    pcie: tuple[int, int] | None = GEN5_X16
    driver: str = "mlx5_core"
    pci_id: tuple[str, str] = ("0x15b3", "0x1021")
    master: str | None = None
    """The bond or other interface that has the address, and that the GIDs name."""
    members: tuple[str, ...] = ()
    """The interfaces of a bond that the adapter itself runs."""
    member_rates: tuple[int, ...] = ()
    pkeys: tuple[int, ...] = (0xFFFF,)
    roce_versions: tuple[int, ...] = (1, 2)
    files: dict[str, str] = field(default_factory=dict)
    """Further files in its directory under /sys/class/infiniband."""
    parent: str | None = None
    """Of a virtual function, the PCI address of its physical one."""
    other_gids: tuple[tuple[str, str] | None, ...] = ()
    """The interface and address that come before its own in the GID table, or None where those slots read as empty."""
    has_file: bool = True
    listed: bool = True
    """Whether /sys/class/infiniband has it, which in exclusive mode it does in one network namespace only."""


@dataclass(frozen=True)
class Gpus:
    model: str
    pci_id: tuple[str, str]
    switches: dict[str, int | None]
    """The PCIe switch of each GPU, by its PCI address."""
    links: int = 18
    fabric: str = "nvswitch"
    nvswitches_on_bus: int = 0
    peermem: bool = True
    data_direct: str | None = None
    """The PCI address of a DMA function on the first GPU's switch."""
    lost: str | None = None
    given: int | None = None
    """How many of them a pod has."""


@dataclass(frozen=True)
class Server:
    gpus: Gpus
    nics: tuple[Nic, ...]
    management: str
    mtu: int = 9000
    routing: tuple[str, ...] = ()
    """Lines for `ip -batch`."""
    sysctls: dict[str, int] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    mounts: dict[str, str] = field(default_factory=dict)
    """The source of each network file system, by its directory under /mnt."""
    neighbour_limit: int = 1024
    virtual: bool = False
    pfc_priority: int | None = None
    files: dict[str, str] = field(default_factory=dict)
    pod_address: str | None = None
    """The address of `management`, if that is a pod's interface on a routed network."""


@dataclass(frozen=True)
class Machine:
    """A cluster of one kind of server, and what its probes measure."""

    name: str
    server: Callable[[int], Server]
    """Describes the node of that number."""
    rails: tuple[str, ...]
    busbw_gbytes_s: float
    nodes: int = 3
    transport: str = "infiniband"
    host_memory_gbps: float | None = None
    """What a bandwidth test gives, if it is from host memory. From a GPU it gives nearly the port's rate."""
    gpudirect: bool = True
    source_routed: bool = False
    """Only a connection that binds its source address takes a rail."""
    network: str = "IB"
    """NCCL's name for the network, or empty if NVLink joins all nodes."""
    warnings: tuple[str, ...] = ()
    """The codes that the healthy machine is warned of."""
    inventory: str | None = None
    """The example under inventories/ that is meant for it."""


def _with_nic(server, device, change):
    return replace(server, nics=tuple(change(nic) if nic.device == device else nic for nic in server.nics))


def port_down(server, device):
    return _with_nic(server, device, lambda nic: replace(nic, up=False))


def port_slow(server, device):
    """The port trains at half its rate. Of a bond, the last member does."""

    def slowed(nic):
        if nic.member_rates:
            return replace(nic, member_rates=(*nic.member_rates[:-1], nic.rate_gbps // 2))
        return replace(nic, rate_gbps=nic.rate_gbps // 2)

    return _with_nic(server, device, slowed)


def gpu_lost(server, _device):
    return replace(server, gpus=replace(server.gpus, lost=list(server.gpus.switches)[-1]))
