"""What a node looks like. Observation fills these in; nothing here judges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Line:
    """A place in a file, with the part of its text that matters."""

    path: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


@dataclass(frozen=True)
class Interface:
    name: str
    up: bool
    running: bool
    loopback: bool
    arp: bool
    mtu: int
    mac: str


@dataclass(frozen=True)
class Address:
    """One getifaddrs() entry. The label is the interface's name, or an alias such as eth0:1."""

    label: str
    interface: str
    ip: str
    prefix_length: int


@dataclass(frozen=True)
class Route:
    destination: str
    kind: str
    interface: str | None
    gateway: str | None
    source: str | None
    table: int
    metric: int


@dataclass(frozen=True)
class Network:
    interfaces: dict[str, Interface]
    addresses: tuple[Address, ...]
    """In getifaddrs() order, which decides what NCCL and Gloo pick."""
    routes: tuple[Route, ...]


@dataclass(frozen=True)
class Gid:
    index: int
    value: str
    roce_version: int | None
    interface: str | None


@dataclass(frozen=True)
class Port:
    device: str
    number: int
    driver: str
    firmware: str
    verbs_node: str | None
    link_layer: str
    state: str
    physical_state: str
    rate_gbps: float | None
    lid: int
    interfaces: tuple[str, ...]
    gids: tuple[Gid, ...]
    """The slots that are in use."""

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


@dataclass(frozen=True)
class Adapter:
    """A PCI function that can do RDMA, whether or not its driver is loaded."""

    pci_address: str
    infiniband: bool
    module: str


@dataclass(frozen=True)
class DeviceNode:
    """A file under /dev/infiniband. The mode is None where it is absent."""

    path: str
    mode: int | None
    open_error: str | None


@dataclass(frozen=True)
class VerbsTrial:
    """How far libibverbs got with one device: `list`, `open` or `register` is the step that failed."""

    failed_step: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Rdma:
    ports: tuple[Port, ...]
    adapters: tuple[Adapter, ...]
    modules: tuple[str, ...]
    device_nodes: dict[str, DeviceNode]
    missing_libraries: tuple[str, ...]
    trials: dict[str, VerbsTrial]
    pyverbs: bool


@dataclass(frozen=True)
class Lookup:
    addresses: tuple[str, ...]
    error: str | None


@dataclass(frozen=True)
class Names:
    hostname: str
    fqdn: str
    lookup: Lookup
    bindable: tuple[str, ...]
    hosts_lines: tuple[Line, ...]
    """The lines of /etc/hosts that hold the host name."""


@dataclass(frozen=True)
class Limit:
    """None is unlimited."""

    soft: int | None
    hard: int | None


@dataclass(frozen=True)
class Torch:
    python: str
    version: str
    nccl_version: str | None


@dataclass(frozen=True)
class Software:
    torch: Torch | None
    pythons_tried: tuple[str, ...]
    gpus_on_bus: int
    gpus_visible: int
    gpu_error: str | None


@dataclass(frozen=True)
class JobView:
    """The node as a job's process sees it."""

    user: str
    uid: int
    groups: tuple[str, ...]
    network: Network
    rdma: Rdma
    names: Names
    memlock_bytes: Limit
    open_files: Limit
    environment: dict[str, str]
    nccl_conf: tuple[Line, ...]
    """Every assignment in NCCL's files, in the order that NCCL reads them."""
    login_lines: tuple[Line, ...]
    """Lines of login files that set one of the variables above, or call ulimit."""
    software: Software


@dataclass(frozen=True)
class HostView:
    """The node as Ansible's connection sees it, for finding where a job's trouble comes from."""

    uid: int
    os_family: str
    systemd: bool
    cloud_init: bool
    vendor_stack: bool
    ssh_address: str | None
    limit_lines: tuple[Line, ...]
    trials: dict[str, VerbsTrial]
    """Made only as root."""
    other_work: tuple[str, ...]


@dataclass(frozen=True)
class Snapshot:
    job: JobView
    host: HostView


@dataclass(frozen=True)
class Firewall:
    """The output of `nft --json list ruleset`. It is read only on nodes where a path failed."""

    objects: tuple[dict[str, Any], ...]
    error: str | None
