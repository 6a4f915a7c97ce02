"""What probes are told to send, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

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


@dataclass(frozen=True)
class Listening:
    """The port of each listener by address, and the ports held for the ranks' rendezvous by backend."""

    tcp_ports: dict[str, int]
    rdma_cm_ports: dict[str, int]
    errors: dict[str, str]
    store_ports: dict[str, int]
    outside_ports: dict[str, int] = field(default_factory=dict)
    """The TCP listeners of the login outside a container."""


@dataclass(frozen=True)
class VerbsEndpoint:
    """One end of a queue pair, with the choices that NCCL would make there."""

    device: str
    port: int
    gid_index: int
    pkey_index: int
    service_level: int
    traffic_class: int


@dataclass(frozen=True)
class PathRequest:
    """One direction of one rail between two nodes. A check whose details are None is left out."""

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
    """The peer is a node of this run, with listeners."""
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None = None
    by_perftest: bool = False
    out_of_band: tuple[tuple[str, int], ...] = ()
    from_outside: bool = False
    """The verbs traffic is sent and answered by the logins outside the containers."""

    @property
    def checks(self) -> list[str]:
        return ["tcp"] * bool(self.tcp_port) + ["rdma_cm"] * bool(self.rdma_cm_port) + ["verbs"] * bool(self.verbs)


@dataclass(frozen=True)
class AdvertisedAddress:
    """A connection to an address off the rails that NCCL or Gloo would tell its peers to dial."""

    peer: str
    address: str
    port: int


@dataclass(frozen=True)
class Failure:
    """Where a probe stopped. `event` is rdma_cm's; `status` is its status, an errno or a completion status."""

    step: str
    message: str
    status: int | None = None
    event: str | None = None


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class PathResults:
    """Every ordered path that is not listed here passed."""

    troubles: tuple[PathProblem, ...]
    lookups: dict[str, Lookup]
    unreachable: tuple[str, ...] = ()
    """The addresses of the `Call`s that failed."""
    source_routed: tuple[str, ...] = ()
    """The rails that only packets with a source address take."""
    outside_lookups: dict[str, Lookup] = field(default_factory=dict)


@dataclass(frozen=True)
class FlowRequest:
    """Bandwidth to a peer and back. Without `verbs` it is TCP's, over the first of `ways`."""

    peer: str
    rail: str
    ways: tuple[tuple[str, int], ...]
    source: str | None
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None
    seconds: float
    from_outside: bool = False
    gpudirect: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The ways that each end has to send from a GPU's memory: dma-buf, peermem."""
    retest: int = 0
    """0 in the first round. Later it numbers a pair's tests."""

    @property
    def deadline_s(self) -> float:
        """For one direction, with time for a server and a client to start."""
        return self.seconds + 65


@dataclass(frozen=True)
class FlowResult:
    peer: str
    rail: str
    sent_gbps: float
    received_gbps: float
    error: str | None = None
    """Why nothing was measured."""
    latency_us: float | None = None
    """Half of the quickest round trip."""
    memory: str = "host"
    why_host: str | None = None
    """What kept the test from the GPU's memory that it was told to use."""
    retest: int = 0


@dataclass(frozen=True)
class LaunchHost:
    hostname: str
    ranks: int


@dataclass(frozen=True)
class LaunchRequest:
    """How the first node of a group starts nccl-tests on all of it."""

    launcher: str
    options: tuple[str, ...]
    binary: str
    variables: tuple[str, ...]
    """The names of those to pass on."""
    members: tuple[LaunchHost, ...]
    exclusive: bool = False
    """Slurm is to grant the nodes only if no other job has them."""


@dataclass(frozen=True)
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
    """The first node's name, which tells the groups of one round apart."""
    sizes: tuple[int, ...] = ()
    large_bytes: int = 0
    """The sweep always gets this far, and beyond only within `sweep_s`. Its speed is judged from here on."""
    sweep_s: float = 0
    tool: RankTool = "torch"
    launch: LaunchRequest | None = None
    libnccl: str = ""
    """The library that the tool libnccl loads."""
    value_counts: tuple[int, ...] = ()
    """How many values are summed and checked, in one all-reduce each."""

    @property
    def deadline_s(self) -> float:
        """Joining, then one timeout to connect and one to reduce."""
        return self.join_timeout_s + 2 * self.timeout_s


@dataclass(frozen=True)
class Timing:
    bytes: int
    time_us: float


@dataclass(frozen=True)
class NcclLink:
    """A rank's channels that NCCL's log shows to take one way, such as NET/IB over mlx5_0:1, or P2P."""

    transport: str
    devices: tuple[str, ...]
    gpudirect: bool
    channels: int

    @property
    def between_nodes(self) -> bool:
        return "NET/" in self.transport


@dataclass(frozen=True)
class RankResult:
    """How one rank of an all-reduce ended."""

    backend: Backend
    rank: int
    outcome: RankOutcome
    phase: str
    phase_s: float
    error: str | None
    network: str | None
    log: tuple[str, ...]
    phase_bytes: int = 0
    timings: tuple[Timing, ...] = ()
    """Only a node's first rank has them."""
    links: tuple[NcclLink, ...] = ()
    why_no_rdma: str | None = None
    """The first line in which NCCL says that it cannot use libibverbs or a device."""
    failed_launch: tuple[str, ...] = ()
    """The error and output of a launch that failed at this rank, where this result is from the retry."""
    nccl_warning: str | None = None
    """NCCL's last warning, where the rank then timed out. Some releases log an error and hang."""
    waited_for_peer: bool = False
    """It failed because it timed out waiting for another rank, or lost one."""


class ProbeError(Exception):
    def __init__(self, step: str, message: str, status: int | None = None, event: str | None = None) -> None:
        super().__init__(message)
        self.failure = Failure(step, message, status, event)
