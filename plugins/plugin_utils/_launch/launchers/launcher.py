"""The base class of launchers: a job's members, their rendezvous endpoint, and their corrected commands."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from ....module_utils._model.launch import ConnectRequest
from ....module_utils._model.snapshot import Address
from ..._common.command import Command
from ..._common.errors import SettingsError
from ..._common.text import unique
from ..._findings.finding import Step
from ..cluster_view import ClusterView
from ..process import LauncherName, Process
from ..words import as_path, quoted, require_known
from .options import Grammar

RELAUNCH = Step("Start the job with the corrected commands.")
"""A placeholder, which is replaced by the corrected commands once every rule has run."""

PORT = r"[0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]"
NUMBER = r"-?\d{1,9}"
MASTER_PORT = 29500


class Endpoint(NamedTuple):
    address: str
    port: int

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if ":" in self.address else f"{self.address}:{self.port}"


def split_endpoint(text: str, default_port: int) -> Endpoint:
    found = re.fullmatch(rf"(?:\[(.*)\]|([^:]*))(?::({PORT}))?", text.strip())
    return Endpoint(found[1] or found[2], int(found[3] or default_port)) if found else Endpoint(text, default_port)


class RankTable(NamedTuple):
    """How many members the job expects, and the ranks that each process takes."""

    noun: Literal["rank", "node rank", "node"]
    size: int
    ranks: dict[Process, range]


class Launcher(ABC):
    """One job, as its launcher interprets it. Rules record their corrections in `corrected`."""

    NAME: ClassVar[LauncherName]
    GRAMMAR: ClassVar[Grammar] = Grammar(has_script=False)
    CHECKED: ClassVar[Mapping[str, str]] = {}
    """The options (lower case) and variables (upper case) that the rules read, each with a pattern for its value."""
    USES_TORCH: ClassVar[bool] = True

    def __init__(self, cluster: ClusterView, processes: list[Process]) -> None:
        self.cluster = cluster
        self.processes = processes
        self.corrected = {process: process for process in processes}
        self.gaps: list[str] = []
        """A message for each thing that could not be checked."""

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        """Return the process's variables and launcher options in one mapping."""
        return {**process.environment, **cls.GRAMMAR.values(process)}

    @classmethod
    def check_readable(cls, process: Process) -> None:
        """Raise SettingsError if a value that the rules need is unknown or malformed."""
        if cls.GRAMMAR.has_script:
            index = max((option.end for option in cls.GRAMMAR.parse(process)), default=process.program.options_start)
            # An unknown argument here could be the script or more options.
            for word in (word for word in process.argv[index : index + 1] if not re.search(r"/|\.py$", word)):
                require_known(f"The argument after {cls.NAME}'s options", word)
        for name, value in cls.settings(process).items():
            what = name if name.isupper() else f"--{name}"
            if name in cls.CHECKED and not re.fullmatch(cls.CHECKED[name], require_known(what, as_path(value))):
                raise SettingsError(f"{what} cannot be {quoted(value)}.")

    @classmethod
    def starts_remote_ranks(cls, _process: Process) -> bool:
        """Return whether the command runs once and starts the ranks on the other nodes itself."""
        return False

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        """The processes that run on the nodes, each with its environment."""
        return {process: self.cluster.environment(process) for process in self.processes}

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

    @property
    @abstractmethod
    def store_host(self) -> str:
        """The node that hosts the store, or will once the ranks are corrected."""

    @abstractmethod
    def set_endpoint(self, endpoint: Endpoint) -> None: ...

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

    def _changes(self, old: Process, new: Process) -> Iterator[str]:
        before, after = self.GRAMMAR.values(old), self.GRAMMAR.values(new)
        for option in self.GRAMMAR.parse(new):
            if before.get(option.name) != option.value or option.spelling not in str(old):
                yield " ".join(map(quoted, new.argv[option.start : option.end]))
        yield from (f"{name}={quoted(value)}" for name, value in new.overrides.items())
        yield from (" ".join(map(quoted, argv)) for argv in new.setup if argv not in old.setup)
        yield from (f"no --{name}" for name in before if name not in after)
        yield from (f"no {name}" for name in old.environment if name not in new.environment)

    def _start_step(self, old: Process, new: Process) -> Step:
        if old.origin.needs_script:
            return Step(f"In the script, change the launch on {old.host} to use: {', '.join(self._changes(old, new))}.")
        how = "with this correction" if str(new) != str(old) else "as before"
        if old.pid:
            text = f"Stop the job and start it {how}. The command shows only the variables that Railyard read."
        else:
            text = f"Start it {how}." + (" This is what srun should run on that node." if old.origin.by_srun else "")
        return Step(text, Command(str(new)), new.host, user=self.cluster.user_of(old), launch=True)

    @property
    def relaunch(self) -> list[Step]:
        """A step that starts each process, the corrected ones first."""
        changed = {old: new for old, new in self.corrected.items() if str(new) != str(old)}
        same = {old: old for old in self.corrected if old not in changed and not old.origin.needs_script}
        return [self._start_step(old, new) for old, new in (changed | same).items()] or [Step("Start the job again.")]

    def names_to_resolve(self, host: str) -> tuple[str, ...]:
        """Return the names that this host must resolve."""
        return unique(endpoint.address for endpoint in self.endpoints.values())

    def extra_connects(self, host: str) -> Iterable[ConnectRequest]:
        """Return the connections to test from this host, beyond those that every job needs."""
        return []

    def gloo_reason(self, process: Process) -> str | None:
        """Return why this member is certain to create a Gloo group, or None if it may not."""
        if self.members[process].get("TORCH_DISTRIBUTED_DEBUG", "").upper() == "DETAIL":
            return "TORCH_DISTRIBUTED_DEBUG=DETAIL creates a Gloo group alongside every NCCL group."
        return None if self.gpu_count(process) else "With no GPU, the job uses Gloo."

    def gpu_count(self, process: Process) -> int:
        return self.cluster.gpu_count(process.host, self.members[process])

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

    def set_option(self, process: Process, name: str, value: object) -> None:
        """Set an option in the process's corrected command, or remove it if the value is None."""
        self.corrected[process] = self.GRAMMAR.with_option(self.corrected[process], name, value)

    def set_variable(self, process: Process, name: str, value: object) -> None:
        """Set a variable in the process's corrected command, or remove it if the value is None."""
        old = self.corrected[process]
        environment = {key: item for key, item in old.environment.items() if key != name or value is not None}
        overrides = old.overrides if value is None else old.overrides | {name: str(value)}
        self.corrected[process] = replace(old, environment=environment, overrides=overrides)

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        """Set a variable for the ranks of these members, and return the steps that apply the change."""
        for process, value in values.items():
            self.set_variable(process, name, value)
        return (RELAUNCH,)

    def spelling_error(self, process: Process, spelling: str) -> str | None:
        """Return why the launcher would reject this spelling of one of its options, or None."""
        return None
