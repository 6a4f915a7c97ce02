"""The base class of launchers: a job's members, their rendezvous endpoint, and its nodes and GPUs."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from ....module_utils._model.gpu_vendors import VISIBILITY_VARIABLES
from ....module_utils._model.launch import ConnectRequest
from ....module_utils._model.snapshot import Address
from ..._common.text import unique
from ..._findings.finding import Step
from .. import allocation
from ..cluster_view import ClusterView
from ..edits.source import source_of
from ..edits.steps import relaunch_steps
from ..process import LauncherName, Process
from ..words import is_known, quoted, unknown
from .job_settings import JobSettings
from .values import Values

RELAUNCH = Step("Start the job with the corrected commands.")
"""A placeholder, which is replaced by the corrected commands once every rule has run."""

PORT = r"[0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]"
NUMBER = r"-?\d{1,9}"
MASTER_PORT = 29500


class Endpoint(NamedTuple):
    """Where a store listens. The address may have unknown parts, and the port is 0 if it is unknown."""

    address: str
    port: int

    def __str__(self) -> str:
        return self.replacing("")

    def replacing(self, old: str) -> str:
        """Return the endpoint as ADDRESS:PORT. If its port is unknown, that of the text `old` is kept."""
        port = self.port or (old.rpartition(":")[2] if ":" in old.rpartition("]")[2] else "")
        return (f"[{self.address}]" if ":" in self.address else self.address) + (f":{port}" if port else "")


def split_endpoint(text: str, default_port: int) -> Endpoint:
    if not (found := re.fullmatch(r"(?:\[(.*)\]|(.*?))(?::([^:]+))?", text.strip())):
        return Endpoint(text, default_port)
    port = found[3] or str(default_port if is_known(text) else 0)
    return Endpoint(found[1] or found[2] or "", int(port) if re.fullmatch(PORT, port) else 0)


class RankTable(NamedTuple):
    """How many members the job expects, and the ranks that each process takes."""

    noun: Literal["rank", "node rank", "node"]
    size: int
    ranks: dict[Process, range]


class Launcher(JobSettings, ABC):
    """One job, as its launcher interprets it."""

    NAME: ClassVar[LauncherName]
    JOB_IDS: ClassVar[tuple[str, ...]] = ()
    """The settings that may have any value, as long as all nodes have the same."""
    USES_TORCH: ClassVar[bool] = True

    def __init__(self, cluster: ClusterView, processes: list[Process]) -> None:
        self.cluster = cluster
        self.slurm_nodes = allocation.launch_nodes(*{item.host: item.origin for item in processes}.values())
        """On how many nodes Slurm starts the launch, if its script says. That may be more than are checked."""
        alone = self._runs_alone(processes)
        self.left_out = [process for process in processes if alone and process.host != processes[0].host]
        """The other nodes' copies of a launch that is for a single node."""
        super().__init__([process for process in processes if not alone or process.host == processes[0].host])
        self.gaps: list[str] = []
        """A message for each thing that could not be checked."""

    @classmethod
    def is_single_node(cls, _process: Process) -> bool:
        """Return whether the command is certain to be a whole job by itself."""
        return False

    def _runs_alone(self, processes: list[Process]) -> bool:
        """Return whether the processes are copies of a launch that nothing starts on several nodes."""
        first, origin = processes[0], processes[0].origin
        if (
            first.pid
            or origin.is_replica
            or self.starts_remote_ranks(first)
            or (origin.by_srun and (self.slurm_nodes or not origin.in_batch))
        ):
            return False
        if origin.in_batch and not (origin.by_srun or self.slurm_nodes):
            return True
        copies = len({process.host for process in processes}) == len(processes)
        return (
            copies
            and len({tuple(map(quoted, process.argv)) for process in processes}) == 1
            and self.is_single_node(first)
        )

    def valid_value(self, process: Process, name: str) -> object:
        """Return a value to replace one that the launcher will reject, or None if only the user can choose it."""
        return MASTER_PORT if self.CHECKED[name] == PORT else None

    @classmethod
    def starts_remote_ranks(cls, _process: Process) -> bool:
        """Return whether the command runs once and starts the ranks on the other nodes itself."""
        return False

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        """The processes that run on the nodes, each with its environment."""
        return {process: self.cluster.environment(process) for process in self.processes}

    @cached_property
    def member_values(self) -> dict[Process, Values]:
        """Each member's variables, with the unknown ones. A rule that reads an unknown one is left out."""
        return {
            process: Values(process, self.cluster.environment(process) | process.environment, self.CHECKED)
            for process in self.members
        }

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        return unique(process.host for process in self.members)

    @cached_property
    def processes_per_host(self) -> Counter[str]:
        return Counter(process.host for process in self.processes)

    @property
    @abstractmethod
    def endpoints(self) -> Mapping[Process, Endpoint]:
        """Where each member looks for the store. Empty if the job has no store of its own."""

    @cached_property
    def known_endpoints(self) -> Mapping[Process, Endpoint]:
        """The endpoints, or none if they or the store's host depend on an unknown value."""
        return self.known(lambda: self.endpoints if self.endpoints and self.store_host else {}) or {}

    @property
    @abstractmethod
    def store_host(self) -> str:
        """The node that hosts the store, or will once the ranks are corrected."""

    @abstractmethod
    def set_endpoint(self, endpoint: Endpoint) -> None:
        """Move the store in the corrected commands. A port of 0 leaves each command's port as it is."""

    @property
    def has_tcp_rendezvous(self) -> bool:
        return True

    @property
    def endpoint_source(self) -> tuple[str, ...]:
        """Evidence of where the store's address comes from, if the command does not give it."""
        return ()

    def usable_addresses(self, host: str) -> list[Address]:
        """Return the host's addresses that a correction may use, best first."""
        return list(self.cluster.networks(host).values())

    @property
    def rank_table(self) -> RankTable | None:
        return None

    @cached_property
    def has_wrong_size(self) -> bool:
        """Whether a running job has more or fewer members than it expects. Its rank numbers may still be correct."""
        rank_table = self.rank_table if self.processes[0].pid else None
        return rank_table is not None and sum(map(len, rank_table.ranks.values())) != rank_table.size

    @property
    def relaunch(self) -> list[Step]:
        """The steps that apply the corrections: edits of the script, or else a command for each process."""
        return relaunch_steps(self.cluster, self.GRAMMAR, self.corrected)

    def names_to_resolve(self, host: str) -> tuple[str, ...]:
        """Return the names that this host must resolve."""
        return self._store_names

    @cached_property
    def _store_names(self) -> tuple[str, ...]:
        names = [endpoint.address for endpoint in self.known_endpoints.values()]
        return unique(filter(is_known, [*names, *filter(None, [self.preferred_store_name])]))

    @property
    def preferred_store_name(self) -> str | None:
        """The name that a correction gives the store where it works: that of the batch script's node."""
        first = self.processes[0]
        is_store = (
            first.origin.in_batch and first.origin.lines and self.known_endpoints and self.store_host == first.host
        )
        return self.cluster.nodes[first.host].job.names.hostname if is_store else None

    def extra_connects(self, host: str) -> Iterable[ConnectRequest]:
        """Return the connections to test from this host, beyond those that every job needs."""
        return []

    def gloo_reason(self, process: Process) -> str | None:
        """Return why this member is certain to create a Gloo group, or None if it may not."""
        if self.members[process].get("TORCH_DISTRIBUTED_DEBUG", "").upper() == "DETAIL":
            return "TORCH_DISTRIBUTED_DEBUG=DETAIL creates a Gloo group alongside every NCCL group."
        return None if self.gpu_limit(process) else "With no GPU, the job uses Gloo."

    def _slurm_gpus(self, process: Process) -> int | None:
        if not VISIBILITY_VARIABLES.isdisjoint(process.environment):
            return None
        return allocation.launch_gpus(process.origin, self.processes_per_host[process.host] * process.origin.copies)

    def gpu_count(self, process: Process) -> int:
        """Return how many of its node's GPUs the member has, together with srun's other tasks there."""
        visible = self.cluster.gpu_count(process.host, self.members[process])
        return min(visible, self._slurm_gpus(process) or visible)

    @cached_property
    def _most_gpus(self) -> int:
        return max((self.cluster.gpu_count(host, {}) for host in self.hosts), default=0)

    def gpu_limit(self, process: Process) -> int:
        """Return the most workers that the member can have, or 0 if it has no GPUs.

        A script that asks Slurm for more GPUs than any of these nodes has will run on other nodes.
        """
        requested = self._slurm_gpus(process) or 0
        return requested if requested > self._most_gpus else self.gpu_count(process)

    @property
    def is_sample(self) -> bool:
        """Whether Slurm will start the job on more nodes than are checked."""
        return bool(self.slurm_nodes and self.slurm_nodes.most > len(self.hosts) and not self.left_out)

    def needed_count(self, process: Process, name: str, allowed: range, here: int) -> object:
        """Return the value that a setting for the job's size must have, or None if it fits.

        The setting allows the sizes in `allowed`, and the size on the checked nodes is `here`. If the script gives
        Slurm a number of nodes, that decides. If a batch script gives none, only sbatch's command line could.
        """
        nodes, origin, checked = self.slurm_nodes, process.origin, len(self.hosts)
        if not nodes or (self.is_single_node(process) and not origin.by_srun) or process.host not in self.cluster.nodes:
            if here not in allowed and allowed and origin.in_batch and not nodes:
                gap = f"{self.describe_setting(process, name)} does not fit these nodes, and no #SBATCH line gives -N"
                self.gaps += [] if gap in self.gaps else [gap]
                return None
            return None if here in allowed else here
        least, most = (here * count // checked for count in nodes)
        may_fit = here in allowed or (bool(allowed) and allowed[0] <= most and allowed[-1] >= least)
        if (least in allowed and most in allowed) or (may_fit and self._follows_slurm(process, name)):
            return None
        return unknown("$SLURM_NNODES") if least != most and here == checked else most

    def set_node_count(self, process: Process, name: str, given: int, right: object) -> None:
        """Correct an option for the number of nodes, or else an srun that uses too few of a job of that size."""
        origin = process.origin
        limits = [option for option in ("nodes", "ntasks") if allocation.count(origin.step_options, option) == right]
        is_placed = origin.background or origin.step_options.keys() & {"nodelist", "relative", "exclude"}
        if limits and not is_placed and allocation.requested_nodes(origin.batch_options) == (given, given):
            for option in limits:
                self.set_step_option(option, given)
        else:
            self.set_option(process, name, right)

    def _follows_slurm(self, process: Process, name: str) -> bool:
        """Return whether a value may be computed from the allocation's size, and so change with it."""
        source, written = source_of(process), self.find_setting(process, name)
        if not (source and written):
            return name in self.GRAMMAR.values(process) or name in process.environment
        return bool(source.depends_on(written, r"SLURM_|scontrol|\$\{#"))

    @property
    def size_evidence(self) -> str:
        """A sentence on where the job's size was taken from."""
        if self.slurm_nodes:
            return f"The script asks Slurm for {self.slurm_nodes} nodes, unless sbatch's command line overrides that."
        return self.cluster.SIZE_EVIDENCE

    @cached_property
    def endpoint_owner(self) -> str | None:
        """The first node of the job that an endpoint resolves to."""
        found = (
            self.cluster.owners(address)
            for endpoint in unique(self.endpoints.values())
            for host in self.hosts
            for address in self.cluster.resolve(host, endpoint.address).addresses
        )
        return next((owners[0] for owners in found if len(owners) == 1 and owners[0] in self.hosts), None)

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        """Set a variable for the ranks of these members, and return the steps that apply the change."""
        for process, value in values.items():
            self.set_variable(process, name, value)
        return (RELAUNCH,)

    def spelling_error(self, process: Process, spelling: str) -> str | None:
        """Return why the launcher would reject this spelling of one of its options, or None."""
        return None
