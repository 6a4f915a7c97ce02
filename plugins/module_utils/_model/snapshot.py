"""The observed state of a node. `_observe` fills these in, and the controller evaluates them."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Literal

from .._common.codec import stored_as
from .._common.frozen import frozen
from .adapters import Bond, DataDirect
from .counters import CounterGap, Optics, TcpTraffic
from .device_roles import DeviceRole
from .efa import Efa
from .gpu_health import GpuHealth
from .gpu_vendors import GpuVendorName
from .switches import SwitchPort

RESOLVER_TIMEOUT_S = 12
TEST_REGION_BYTES = 1 << 20
"""How much memory a VerbsAttempt registers."""

VerbsStep = Literal["list", "open", "register"]
LibncclOrigin = Literal["", "job", "system", "runtime"]
"""`runtime` is the library that the role allreduce_runtime installs. The origin is empty if it is unknown."""


@frozen
class Line:
    """A line of a file, with only the relevant part of its text."""

    path: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


@frozen
class Interface:
    name: str
    up: bool
    running: bool
    loopback: bool
    arp: bool
    mtu: int
    mac: str
    arp_flux: bool = field(default=True, metadata=stored_as("answers_for_others"))
    """Whether it also answers ARP for the addresses of other interfaces, as Linux does by default."""
    vlan_parent: str | None = None
    arp_follows_routes: bool | None = None
    """Whether it answers ARP only if it has the route back, as with arp_filter or a strict rp_filter."""
    rate_gbps: float | None = None


@frozen
class Address:
    """One getifaddrs() entry. The label is the interface's name, or an alias such as eth0:1."""

    label: str
    interface: str
    ip: str
    prefix_length: int
    leaves_by: str | None = None
    """The outgoing interface for packets to its own subnet. Set only if several interfaces are in that subnet."""


@frozen
class Route:
    destination: str
    kind: str
    interface: str | None
    gateway: str | None
    source: str | None
    table: int
    metric: int


@frozen
class Network:
    interfaces: dict[str, Interface]
    addresses: tuple[Address, ...]
    """In getifaddrs() order, which decides what NCCL and Gloo pick."""
    routes: tuple[Route, ...]


@frozen
class Gid:
    index: int
    value: str
    roce_version: int | None
    interface: str | None


@frozen
class PciLink:
    address: str
    speed_gts: float
    width: int
    max_speed_gts: float
    max_width: int


@frozen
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
    """The GID table entries that are in use."""
    model: str = ""
    node_guid: str = ""
    pkeys: dict[str, int] = field(default_factory=dict)
    """The P_Key table entries that are in use, by index."""
    pci: PciLink | None = None
    bond: Bond | None = None
    """Set if the port sends over several links. Its `rate_gbps` is then that of one."""
    physical_function: str = ""
    """Only for a virtual function: the RDMA device of its physical function, or else that one's PCI address."""

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


@frozen
class Adapter:
    """A PCI function that can do RDMA, whether or not its driver is loaded."""

    pci_address: str
    infiniband: bool
    module: str


@frozen
class DeviceNode:
    """A file under /dev/infiniband. The mode is None if the file does not exist."""

    path: str
    mode: int | None
    open_error: str | None


@frozen
class VerbsAttempt:
    """The result of opening one device with libibverbs and registering memory on it."""

    failed_step: VerbsStep | None = None
    error: str | None = None


@frozen
class Rdma:
    ports: tuple[Port, ...]
    adapters: tuple[Adapter, ...]
    modules: tuple[str, ...]
    device_nodes: dict[str, DeviceNode]
    missing_libraries: tuple[str, ...]
    verbs_attempts: dict[str, VerbsAttempt] = field(metadata=stored_as("trials"))
    pyverbs: bool
    perftest: bool = False


@frozen
class Lookup:
    addresses: tuple[str, ...]
    error: str | None
    temporary: bool = False
    """Whether the resolver was unreachable, in which case the name may still exist."""


@frozen
class Names:
    hostname: str
    fqdn: str
    lookup: Lookup
    bindable: tuple[str, ...]
    hosts_lines: tuple[Line, ...]
    """The lines of /etc/hosts that contain the host name."""
    provisioned: dict[str, str] = field(default_factory=dict)
    """This node's address on each rail, as provisioning wrote it to /etc/hosts."""
    provisioned_nodes: int = 0
    """How many nodes provisioning has listed there."""


@frozen
class Limit:
    """A resource limit. None means unlimited."""

    soft: int | None
    hard: int | None


@frozen
class Torch:
    python: str
    version: str
    cuda: bool = False
    """Whether it was built for the node's kind of GPU. torch calls ROCm `cuda` too."""
    built_for: GpuVendorName | None = None


@frozen
class Libnccl:
    """What the job's own NCCL library reports. The bootstrap address is None if it found no interface."""

    path: str
    version: str
    interface: str | None
    address: str | None
    origin: LibncclOrigin = ""
    python: str = ""
    """The Python that loaded it."""


@frozen
class Software:
    torch: Torch | None
    pythons_tried: tuple[str, ...]
    gpus_visible: int
    gpu_error: str | None
    libnccl: Libnccl | None = None
    libnccl_error: str | None = None
    """Why `libnccl` is None, unless the library is simply not installed."""
    vendor: GpuVendorName = "nvidia"
    """Whose GPUs and collective library the job uses."""

    @property
    def has_cuda_torch(self) -> bool:
        return bool(self.torch and self.torch.cuda)


@frozen
class SharedMemory:
    size_bytes: int
    writable: bool


@frozen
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
    """Whether it has CAP_IPC_LOCK in the initial user namespace, which lifts the memlock limit."""
    os_family: str = ""
    network_namespace: int = 0
    slurm_job: str | None = None
    imex_channels: tuple[str, ...] | None = None
    efa: Efa | None = None

    @property
    def account(self) -> str:
        """The user, as a sentence names it. A container's user often has only a number."""
        return f"uid {self.user}" if self.user.isdecimal() else self.user


@frozen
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
    vendor: GpuVendorName = "nvidia"
    unsupported: dict[str, str] = field(default_factory=dict)
    """What each accelerator that Railyard cannot drive is, by PCI address."""


@frozen
class Qos:
    lossless_priorities: tuple[int, ...]
    dscp_priorities: dict[str, int]
    """Empty where the interface trusts VLAN priorities and not DSCP."""
    interface: str | None = None
    """The physical interface that has these settings."""
    other_members: tuple[Qos, ...] = ()
    """On a bond, the settings of its other members."""
    forced_traffic_class: int | None = None
    """The class that NVIDIA's driver gives every connected queue pair of the port, whatever the program asks for."""


@frozen
class Counters:
    """Counters by name, for each port (mlx5_0:1) and interface, and for the TCP stack."""

    of: dict[str, dict[str, int]] = field(default_factory=dict)
    boot_id: str = ""
    uptime_s: float = 0
    """When they were read. Uptime is used because the wall clock can be stepped."""
    gaps: tuple[CounterGap, ...] = ()
    tcp_traffic: tuple[TcpTraffic, ...] = ()
    optics: dict[str, Optics] = field(default_factory=dict)
    """By interface. Only the reading at the end of a run has this and `tcp_traffic`."""


@frozen
class HostView:
    """The node as Ansible's connection sees it. It is used to trace a job's problem to its source."""

    uid: int
    os_family: str
    systemd: bool
    vendor_stack: bool
    ssh_address: str | None
    limit_lines: tuple[Line, ...]
    verbs_attempts: dict[str, VerbsAttempt] = field(metadata=stored_as("trials"))
    """Empty unless the connection is root."""
    other_work: tuple[str, ...]
    rdma_driver_version: str = ""
    neighbour_limits: dict[str, int] = field(default_factory=dict)
    """gc_thresh3 of ipv4 and ipv6. A network namespace cannot see them."""
    gpus: Gpus = Gpus()
    qos: dict[str, Qos] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    shapers: dict[str, str] = field(default_factory=dict)
    """The kind of root qdisc of each interface that has a rate-limiting one."""
    ssh_client: str | None = None
    """The address from which Ansible's ssh connection arrives."""
    kernel: str = ""
    gpus_hang: bool = False
    """Whether nvidia-smi timed out, in which case the GPUs may be in use."""
    switch_ports: dict[str, SwitchPort] = field(default_factory=dict)
    """Where each interface or RDMA port (mlx5_0:1) is cabled to."""
    switch_query_error: str = ""
    """Why lldpd or the InfiniBand subnet could not be asked."""
    device_roles: dict[str, DeviceRole] = field(default_factory=dict)
    """By RDMA device, for those that the PCI bus says something about."""
    storage_mounts: dict[str, str] = field(default_factory=dict)
    """A mount point for each interface that leads to a file server."""
    gpu_health: GpuHealth | None = None
    data_direct: tuple[DataDirect, ...] = ()


@frozen
class Slurm:
    node: str
    """The node's name in Slurm."""
    propagation: str
    """slurmctld's setting for which of the submitter's limits a job inherits. Empty if it cannot be read."""
    conf_path: str | None
    """None if the node has no readable slurm.conf of its own."""
    conf_line: Line | None
    slurmd_limits: dict[str, Limit]


@frozen
class Snapshot:
    job: JobView
    host: HostView
    host_login: JobView | None = field(default=None, metadata=stored_as("outside"))
    """The login that starts the container, if the job runs in one."""
    slurm: Slurm | None = None
    """Set if the job runs as a Slurm step."""


@frozen
class Firewall:
    """A node's packet filters. They are read only on nodes where a path failed."""

    objects: tuple[dict[str, Any], ...]
    """The output of `nft --json list ruleset`."""
    error: str | None
    iptables: dict[str, str] = field(default_factory=dict)
    """The saved rules of each iptables program that has any, such as `ip6tables-legacy`."""
    managers: tuple[str, ...] = ()
    """Which of firewalld and ufw are active. Any user can see that."""
    firewalld_denials: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The rich rules that drop or reject, for each `zone NAME` and `policy NAME`."""
