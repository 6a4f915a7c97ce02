"""The requests and results of the probes that send traffic."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from .._common.codec import stored_as
from .._common.frozen import frozen
from .operation import Operation
from .snapshot import Lookup, Route

LISTEN = Operation("listen", "listeners.ListenProbe")
START_PATHS = Operation("start_paths", "paths.PathProbe", "start")
COLLECT_PATHS = Operation("collect_paths", "paths.PathProbe", "collect")
START_FLOWS = Operation("start_flows", "bandwidth.BandwidthProbe", "start", is_load=True)
COLLECT_FLOWS = Operation("collect_flows", "bandwidth.BandwidthProbe", "collect", is_load=True)
START_ALLREDUCE = Operation("start_allreduce", "allreduce.AllreduceProbe", "start", is_load=True)
COLLECT_ALLREDUCE = Operation("collect_allreduce", "allreduce.AllreduceProbe", "collect", is_load=True)

Backend = Literal["gloo", "nccl"]
RankTool = Literal["torch", "libnccl", "nccl-tests"]
RankOutcome = Literal["passed", "failed", "wrong", "timeout", "ended", "unsupported"]
"""A rank is `ended` by its launcher when another fails. `unsupported` software lacks the backend."""
RankPhase = Literal["start", "import", "gpu", "launch", "rendezvous", "connect", "all-reduce", "sweep", "finish"]
MemoryKind = Literal["host", "gpu"]
ProbeStep = Literal[
    "listen",
    "open",
    "register",
    "address",
    "route",
    "out-of-band",
    "connect",
    "identity",
    "small",
    "large",
    "content",
    "perftest",
    "turn",
    "stream",
    "gpu",
    "peer",
    "peer-open",
    "peer-register",
    "peer-connect",
    "blocked",
    "stuck",
]
"""`small` and `large` are transfers of one and many packets. A `blocked` check was skipped; a `stuck` one hung."""


@frozen
class Listening:
    """The port of each listener by address, and the rendezvous port reserved for each backend."""

    tcp_ports: dict[str, int]
    rdma_cm_ports: dict[str, int]
    errors: dict[str, str]
    store_ports: dict[str, int]
    outside_ports: dict[str, int] = field(default_factory=dict)
    """The TCP listeners of the login outside a container."""


@frozen
class VerbsEndpoint:
    """One end of a queue pair, with the parameters that NCCL would choose."""

    device: str
    port: int
    gid_index: int
    pkey_index: int
    service_level: int
    traffic_class: int


@frozen
class PathRequest:
    """One direction of one rail between two nodes. A check is skipped if its parameters are None."""

    peer: str
    rail: str
    address: str | None
    interface: str | None
    source: str | None
    bind_source: bool = False
    roce: bool = False
    tcp_port: int | None = None
    rdma_cm_port: int | None = None
    attended: bool = True
    """Whether the peer takes part in this run, and so has listeners."""
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None = None
    by_perftest: bool = False
    out_of_band: tuple[tuple[str, int], ...] = ()
    from_outside: bool = False
    """Whether the verbs traffic runs between the host logins instead of the containers."""
    is_retry: bool = False

    @property
    def checks(self) -> list[str]:
        return ["tcp"] * bool(self.tcp_port) + ["rdma_cm"] * bool(self.rdma_cm_port) + ["verbs"] * bool(self.verbs)


@frozen
class AdvertisedAddress:
    """An address outside the rails that NCCL or Gloo would tell its peers to connect to."""

    peer: str
    address: str
    port: int


@frozen
class Failure:
    """The step at which a probe failed.

    `event` is the rdma_cm event, and `status` is that event's status, an errno or a completion status.
    """

    step: ProbeStep
    message: str
    status: int | None = None
    event: str | None = None


@frozen
class PathProblem:
    """A path on which a check failed, or whose route leaves the rail."""

    peer: str
    rail: str
    failures: dict[str, Failure]
    route: Route | None = None
    route_error: str | None = None
    covering_routes: tuple[Route, ...] = ()
    neighbour_resolved: bool | None = None
    rdma_cm_works_with_source: bool | None = None


@frozen
class LossRequest:
    """A loss test to a peer and back: RDMA datagrams with `verbs`, and otherwise TCP."""

    peer: str
    rail: str
    endpoints: tuple[tuple[str, int], ...]
    source: str | None
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None
    from_outside: bool
    packets: int
    enough_lost: int
    seconds: float
    """The test ends with `packets` sent each way, with `enough_lost` lost in one direction, or after this time."""
    retest: bool = False


@frozen
class PacketCount:
    sent: int = 0
    lost: int = 0

    def __add__(self, other: PacketCount) -> PacketCount:
        return PacketCount(self.sent + other.sent, self.lost + other.lost)

    @property
    def rate(self) -> float:
        return self.lost / self.sent if self.sent else 0


@frozen
class LossResult:
    peer: str
    rail: str
    out: tuple[PacketCount, PacketCount]
    back: tuple[PacketCount, PacketCount]
    """Each direction has the count of the small packets, and then that of the full-size ones."""
    by_rdma: bool = False
    retest: bool = False
    error: str | None = None
    """Why the test ended early."""
    flows: int = 0
    hung_flows: int = 0
    """The TCP connections that could not be made, or stopped. Their packets are not in the counts."""
    queue_us: float = 0
    """How much longer than the fastest round trip three quarters of the small TCP packets took."""


@frozen
class PathResults:
    """The problems that one node found. Every requested path that is not listed here passed."""

    problems: tuple[PathProblem, ...] = field(metadata=stored_as("troubles"))
    lookups: dict[str, Lookup]
    unreachable: tuple[str, ...] = ()
    """The advertised addresses that could not be reached."""
    source_routed: tuple[str, ...] = ()
    """The rails that packets use only if they are bound to a source address."""
    outside_lookups: dict[str, Lookup] = field(default_factory=dict)
    neighbours: dict[str, str] = field(default_factory=dict)
    """The MAC address that each probed address resolved to, on the interface of its rail."""
    losses: tuple[LossResult, ...] = ()
    port_routed: tuple[str, ...] = ()
    """The rails that only packets bound to the port use, as those of a queue pair are. TCP was not tried there."""


@frozen
class Gate:
    """The node that lets one bandwidth test at a time onto a rail."""

    node: str
    endpoints: tuple[tuple[str, int], ...]


@frozen
class FlowRequest:
    """A bandwidth test to a peer and back. Without `verbs` it uses TCP, over the first of `ways` that connects."""

    peer: str
    rail: str
    endpoints: tuple[tuple[str, int], ...] = field(metadata=stored_as("ways"))
    source: str | None
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None
    seconds: float
    from_outside: bool = False
    gpudirect: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The GPUDirect methods that each end supports: dma-buf, peermem, data-direct."""
    retest: int = 0
    """The number of this pair's retest, or 0 in the first round."""
    gate: Gate | None = None
    stage: str = ""
    after: tuple[int, int] = (0, 0)
    """How many tests of this stage each end takes part in before this one."""
    queue_pairs: int = 2

    @property
    def deadline_s(self) -> float:
        """The time limit for one direction, including the start-up of the server and the client."""
        return self.seconds + 65


@frozen
class FlowResult:
    peer: str
    rail: str
    sent_gbps: float
    received_gbps: float
    error: str | None = None
    """Why nothing was measured."""
    latency_us: float | None = None
    """Half of the fastest round trip."""
    memory: MemoryKind = "host"
    why_host: str | None = None
    """Why the test fell back to host memory, if GPU memory was requested."""
    retest: int = 0
    crowded: bool = False
    """It is a retest that ran beside others on the rail."""
    cpu_wait: tuple[float, float] = (0, 0)
    """The share of the test's time for which each end waited for a CPU."""


@frozen
class LaunchHost:
    hostname: str
    ranks: int


@frozen
class LaunchRequest:
    """How the first node of a group starts nccl-tests on the whole group."""

    launcher: str
    options: tuple[str, ...]
    binary: str
    variables: tuple[str, ...]
    """The names of the environment variables to pass to the ranks."""
    members: tuple[LaunchHost, ...]
    exclusive: bool = False
    """Whether Slurm should allocate the nodes only if no other job is using them."""


@frozen
class GroupRequest:
    """This node's part in one all-reduce."""

    backend: Backend
    python: str
    master_address: str
    master_port: int
    first_rank: int
    local_ranks: int
    world_size: int
    join_timeout_s: float
    timeout_s: float
    master: str = ""
    """The first node's name, which identifies the group within a round."""
    sizes: tuple[int, ...] = ()
    large_bytes: int = 0
    """The size from which bandwidth is evaluated. The sweep always reaches it, and goes further within `sweep_s`."""
    sweep_s: float = 0
    tool: RankTool = "torch"
    launch: LaunchRequest | None = None
    libnccl: str = ""
    """The library to load if `tool` is libnccl."""
    value_counts: tuple[int, ...] = ()
    """The number of values in each of the all-reduces whose results are verified."""
    repeat_s: float = 0
    """For how long the verified all-reduces are repeated, in place of the sweep."""

    @property
    def deadline_s(self) -> float:
        """The total time limit: the rendezvous, plus one timeout to connect and one to reduce."""
        return self.join_timeout_s + 2 * self.timeout_s + self.repeat_s


@frozen
class Timing:
    bytes: int
    time_us: float


@frozen
class NcclLink:
    """The channels of a rank that use one transport according to NCCL's log, such as NET/IB on mlx5_0:1, or P2P."""

    transport: str
    devices: tuple[str, ...]
    gpudirect: bool
    channels: int
    provider: str = ""
    """The libfabric provider that carries them, if the log names one."""

    @property
    def between_nodes(self) -> bool:
        return "NET/" in self.transport


@frozen
class RankResult:
    """How one rank of an all-reduce ended."""

    backend: Backend
    rank: int
    outcome: RankOutcome
    phase: RankPhase
    phase_s: float
    error: str | None
    network: str | None
    log: tuple[str, ...]
    phase_bytes: int = 0
    timings: tuple[Timing, ...] = ()
    """Set only for a node's first rank."""
    links: tuple[NcclLink, ...] = ()
    why_no_rdma: str | None = None
    """The first line in which NCCL says that it cannot use libibverbs or a device."""
    failed_launch: tuple[str, ...] = ()
    """The error and output of a launch that failed at this rank, if this result is from the retry."""
    nccl_warning: str | None = None
    """NCCL's last warning, if the rank then timed out. Some releases log an error and hang."""
    waited_for_peer: bool = False
    """Whether it failed because it timed out waiting for another rank, or lost one."""
    repeats: int = 0
    """How many repeats it completed, if the request has `repeat_s`."""
    ofi_warning: str | None = None
    """The first warnings of the plugin aws-ofi-nccl."""


class ProbeError(Exception):
    def __init__(self, step: ProbeStep, message: str, status: int | None = None, event: str | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(step, message, status, event)
