"""Everything that a run has learnt. Planning, diagnosis and the report depend on nothing else."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._common.codec import stored_as
from ...module_utils._model.gpu_health import GpuHealth
from ...module_utils._model.hardware import Hardware
from ...module_utils._model.launch import JobFacts
from ...module_utils._model.operation import ProblemCause, ProblemKind
from ...module_utils._model.site_checks import SiteResult
from ...module_utils._model.snapshot import Counters, Firewall, Snapshot
from ...module_utils._model.switches import Broadcasts, Sweep
from ...module_utils._model.traffic import (
    AdvertisedAddress,
    FlowResult,
    GroupRequest,
    Listening,
    PathRequest,
    PathResults,
    RankResult,
)
from .._config.settings import Settings
from .pods import PodView
from .soak import SoakRecord


@dataclass(frozen=True)
class Problem:
    """Why a node dropped out."""

    kind: ProblemKind
    message: str
    cause: ProblemCause | None = None


@dataclass(frozen=True)
class AllreduceRound:
    """A node's part in one round of all-reduces."""

    groups: tuple[GroupRequest, ...]
    ranks: tuple[RankResult, ...] | None = None


@dataclass(frozen=True)
class NodeRecord:
    """Everything known about one node. A result is None until it has been collected."""

    name: str
    settings: Settings
    agent: str = ""
    observe_s: float = 0
    problem: Problem | None = None
    snapshot: Snapshot | None = None
    listening: Listening | None = None
    paths: tuple[PathRequest, ...] = ()
    calls: tuple[AdvertisedAddress, ...] = ()
    probing: bool = False
    path_results: PathResults | None = None
    firewall: Firewall | None = None
    broadcasts: Broadcasts | None = None
    """Only where rails may be crossed."""
    sweep: Sweep | None = None
    """Only on the one node that swept the InfiniBand subnets."""
    became_busy: tuple[str, ...] = ()
    busy_at: str = ""
    """The operation during which the node saw `became_busy`, the work that started after the snapshot."""
    gpus_hang: bool = False
    """nvidia-smi began to hang after the snapshot."""
    peer_left: bool = field(default=False, metadata=stored_as("stranded"))
    """Its all-reduce has lost a member. Only `discard_results_of_busy_nodes` sets this."""
    measuring_s: float = 0
    """How long the probes or bandwidth tests that are running may take."""
    flow_results: tuple[FlowResult, ...] = ()
    groups: tuple[GroupRequest, ...] = ()
    ranks: tuple[RankResult, ...] | None = None
    counters: Counters | None = None
    """As read at the end of the run."""
    isolation_rounds: tuple[AllreduceRound, ...] = field(default=(), metadata=stored_as("retrials"))
    """The rounds that followed `groups`, to isolate a faulty node."""
    job_facts: JobFacts | None = field(default=None, metadata=stored_as("answers"))
    """Only in a preflight or an inspection."""
    hardware: Hardware | None = None
    soak: SoakRecord | None = None
    site_results: tuple[SiteResult, ...] = ()
    gpu_health: GpuHealth | None = None
    """As read at the end of a run that has put load on the node."""
    pod: PodView | None = None
    """Only if the probe runs in a Kubernetes pod. The snapshot then has no view from outside the pod."""

    @property
    def running_groups(self) -> tuple[GroupRequest, ...] | None:
        """The groups whose results are still to be collected."""
        if self.isolation_rounds:
            return self.isolation_rounds[-1].groups if self.isolation_rounds[-1].ranks is None else None
        return self.groups if self.groups and self.ranks is None else None


@dataclass(frozen=True)
class Invocation:
    """How the run was started, so that fixes and next steps are printed as commands that work for the same user."""

    command: tuple[str, ...] = ("ansible-playbook",)
    """What precedes the name of a playbook. After `railyard`, it lacks the inventory."""
    site: str = "site.yml"
    validate: str = "playbooks/validate.yml"
    forks: int = 5
    group: str = "fabric"
    """The host pattern of the nodes."""
    repeat: tuple[str, ...] = ()
    """The command that runs the same checks again, unless that is the playbook `validate`."""
    withheld: tuple[str, ...] = ()
    """The variables that the commands lack, because they may have secrets or are too long."""
    directory: str = ""
    is_elsewhere: bool = False
    """The run is being replayed from another directory than `directory`, to which its paths are relative."""
    ssh: tuple[str, ...] = ()
    """Only after `railyard`: the command that logs in to a node."""
    users: dict[str, str] = field(default_factory=dict)
    """Only after `railyard`: every node, with its user where the nodes' users differ."""
    by_srun: bool = False

    @property
    def is_railyard(self) -> bool:
        return bool(self.ssh)

    @property
    def accept(self) -> str:
        """The acceptance playbook, which is beside the validation's."""
        return "accept".join(self.validate.rsplit("validate", 1))


@dataclass(frozen=True)
class Observations:
    records: dict[str, NodeRecord]
    left_out: tuple[str, ...] = ()
    """Nodes of the inventory that this run was not asked to test."""
    invocation: Invocation = Invocation()
    finished_at: str = ""
    """In UTC. Only a validation that has ended has it, and no waiver applies without it."""
    version: str = ""
    """The release of Railyard that made the run."""
    slurm_job: str = ""
    """The job whose nodes these are, where the cluster may have others."""

    @property
    def is_acceptance(self) -> bool:
        return any(record.settings.acceptance for record in self.records.values())

    @property
    def nodes_missing(self) -> int:
        """How many of `fabric_expected_nodes` the inventory lacks, as that of an AWX job slice does."""
        expected = max((record.settings.expected_nodes or 0 for record in self.records.values()), default=0)
        return max(expected - len(self.records) - len(self.left_out), 0)
