"""What a node looks like. Observation fills these in; nothing here judges."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._common.codec import stored_as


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
    arp_flux: bool = stored_as("answers_for_others", default=True)
    """It answers ARP for the addresses of other interfaces too, as Linux does by default."""
    vlan_parent: str | None = None


@dataclass(frozen=True)
class Address:
    """One getifaddrs() entry. The label is the interface's name, or an alias such as eth0:1."""

    label: str
    interface: str
    ip: str
    prefix_length: int
    leaves_by: str | None = None
    """Where its packets to its own subnet go out. Asked only if several interfaces are in that subnet."""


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
class PciLink:
    address: str
    speed_gts: float
    width: int
    max_speed_gts: float
    max_width: int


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
    model: str = ""
    node_guid: str = ""
    pkeys: dict[str, int] = field(default_factory=dict)
    """By index, the slots that are in use."""
    pci: PciLink | None = None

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
class VerbsAttempt:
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
    trials: dict[str, VerbsAttempt]
    pyverbs: bool
    perftest: bool = False


@dataclass(frozen=True)
class Lookup:
    addresses: tuple[str, ...]
    error: str | None
    temporary: bool = False
    """The resolver could not be asked, so the name may well exist."""


@dataclass(frozen=True)
class Names:
    hostname: str
    fqdn: str
    lookup: Lookup
    bindable: tuple[str, ...]
    hosts_lines: tuple[Line, ...]
    """The lines of /etc/hosts that hold the host name."""
    provisioned: dict[str, str] = field(default_factory=dict)
    """By rail, the address that provisioning wrote down for this node in /etc/hosts."""


@dataclass(frozen=True)
class Limit:
    """None is unlimited."""

    soft: int | None
    hard: int | None


@dataclass(frozen=True)
class Torch:
    python: str
    version: str
    cuda: bool = False


@dataclass(frozen=True)
class Libnccl:
    """What the job's own NCCL says. Its bootstrap address is None if it found no interface."""

    path: str
    version: str
    interface: str | None
    address: str | None
    origin: str = ""
    """Whose it is: job, system, or runtime for that of the role allreduce_runtime."""
    python: str = ""
    """The Python that loaded it."""


@dataclass(frozen=True)
class Software:
    torch: Torch | None
    pythons_tried: tuple[str, ...]
    gpus_visible: int
    gpu_error: str | None
    libnccl: Libnccl | None = None
    libnccl_error: str | None = None
    """Why there is no `libnccl`, unless there simply is no such library."""

    @property
    def has_cuda_torch(self) -> bool:
        return bool(self.torch and self.torch.cuda)


@dataclass(frozen=True)
class SharedMemory:
    size_bytes: int
    writable: bool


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
    shared_memory: SharedMemory
    may_lock: bool = False
    """It has CAP_IPC_LOCK where that counts, and so no limit on locked memory."""
    os_family: str = ""
    network_namespace: int = 0
    slurm_job: str | None = None


@dataclass(frozen=True)
class Gpus:
    on_bus: tuple[str, ...] = ()
    model: str = ""
    with_driver: tuple[str, ...] = ()
    driver_version: str = ""
    peermem: bool = False
    dma_buf: bool = False
    needs_fabric_manager: bool = False
    redirecting_bridges: tuple[str, ...] | None = ()
    """PCIe switch ports between a GPU and an adapter that have ACS redirection on; None if that cannot be read."""


@dataclass(frozen=True)
class Qos:
    lossless_priorities: tuple[int, ...]
    dscp_priorities: dict[str, int]
    """Empty where the interface trusts VLAN priorities and not DSCP."""


@dataclass(frozen=True)
class Counters:
    """Error counters by name, for each port (mlx5_0:1) and interface."""

    of: dict[str, dict[str, int]] = field(default_factory=dict)
    boot_id: str = ""
    uptime_s: float = 0
    """When they were read, by a clock that nobody sets."""


@dataclass(frozen=True)
class HostView:
    """The node as Ansible's connection sees it, for finding where a job's trouble comes from."""

    uid: int
    os_family: str
    systemd: bool
    vendor_stack: bool
    ssh_address: str | None
    limit_lines: tuple[Line, ...]
    trials: dict[str, VerbsAttempt]
    """Made only as root."""
    other_work: tuple[str, ...]
    rdma_driver_version: str = ""
    neighbour_limits: dict[str, int] = field(default_factory=dict)
    """gc_thresh3 of ipv4 and ipv6. A network namespace cannot see them."""
    gpus: Gpus = Gpus()
    qos: dict[str, Qos] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    shapers: dict[str, str] = field(default_factory=dict)
    """By interface, the kind of its root queue if that is one which limits the rate."""
    kernel: str = ""
    gpus_hang: bool = False
    """nvidia-smi timed out, so the GPUs may be in use."""


@dataclass(frozen=True)
class Slurm:
    node: str
    """Slurm's name for it."""
    propagation: str
    """The setting that says which of the submitter's limits a job gets, as slurmctld has it; empty if hidden."""
    conf_path: str | None
    """None where the node has no slurm.conf of its own to read."""
    conf_line: Line | None
    slurmd_limits: dict[str, Limit]


@dataclass(frozen=True)
class Snapshot:
    job: JobView
    host: HostView
    outside: JobView | None = None
    """Where the job is in a container, the login that starts it."""
    slurm: Slurm | None = None
    """Where the job is a Slurm step."""


@dataclass(frozen=True)
class Firewall:
    """The output of `nft --json list ruleset`. It is read only on nodes where a path failed."""

    objects: tuple[dict[str, Any], ...]
    error: str | None
