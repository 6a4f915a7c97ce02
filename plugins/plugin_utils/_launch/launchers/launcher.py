"""What every way of launching a job has: members, a place where they meet, and commands that can be corrected."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from ....module_utils._model.launch import ConnectRequest
from ....module_utils._model.snapshot import Address
from ..._common.command import Command
from ..._common.errors import SettingsError
from ..._common.text import unique
from ..._findings.finding import Step
from ..cluster_view import ClusterView
from ..process import Process
from ..words import as_path, known, quoted
from .options import Grammar

RELAUNCH = Step("Start the job with the corrected commands.")
"""It stands for those commands until every rule has had its say."""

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


class Roster(NamedTuple):
    """How many members the job expects, and the numbers that each process takes."""

    noun: str
    size: int
    places: dict[Process, range]


class Launcher(ABC):
    NAME: ClassVar[str]
    GRAMMAR: ClassVar[Grammar] = Grammar(has_script=False)
    JUDGED: ClassVar[Mapping[str, str]] = {}
    """The options, and in capitals the variables, that the rules read, with the pattern of each."""
    USES_TORCH: ClassVar[bool] = True

    def __init__(self, scene: ClusterView, processes: list[Process]) -> None:
        self.scene = scene
        self.processes = processes
        self.corrected = {process: process for process in processes}
        self.gaps: list[str] = []
        """What could not be checked."""

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        return {**process.environment, **cls.GRAMMAR.values(process)}

    @classmethod
    def refuse_unreadable(cls, process: Process) -> None:
        if cls.GRAMMAR.has_script:
            at = max((given.end for given in cls.GRAMMAR.given(process)), default=process.program.options_at)
            # It may be the script, or more options.
            for word in (word for word in process.argv[at : at + 1] if not re.search(r"/|\.py$", word)):
                known(f"The word after {cls.NAME}'s options", word)
        for name, value in cls.settings(process).items():
            what = name if name.isupper() else f"--{name}"
            if name in cls.JUDGED and not re.fullmatch(cls.JUDGED[name], known(what, as_path(value))):
                raise SettingsError(f"{what} cannot be {quoted(value)}.")

    @classmethod
    def starts_its_peers(cls, _process: Process) -> bool:
        return False

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        """What runs on the nodes, with its variables."""
        return {process: self.scene.environment(process) for process in self.processes}

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        return unique(process.host for process in self.members)

    @property
    @abstractmethod
    def endpoints(self) -> Mapping[Process, Endpoint]:
        """Where each member looks for the store; none if the job has no store of its own."""

    @property
    @abstractmethod
    def store_host(self) -> str:
        """The node that hosts the store, or will once the ranks are right."""

    @abstractmethod
    def set_endpoint(self, endpoint: Endpoint) -> None: ...

    @property
    def meets_over_tcp(self) -> bool:
        return True

    @property
    def endpoint_source(self) -> tuple[str, ...]:
        """Where the store's address comes from, unless the command shows that."""
        return ()

    @property
    def store_addresses(self) -> list[Address]:
        """Those that a correction may choose from, the best first."""
        return list(self.scene.networks(self.store_host).values())

    @property
    def roster(self) -> Roster | None:
        return None

    @cached_property
    def miscounted(self) -> bool:
        """It runs with more or fewer members than it expects, which says nothing against its numbers."""
        roster = self.roster if self.processes[0].pid else None
        return roster is not None and sum(map(len, roster.places.values())) != roster.size

    def _changes(self, old: Process, new: Process) -> Iterator[str]:
        before, after = self.GRAMMAR.values(old), self.GRAMMAR.values(new)
        for given in self.GRAMMAR.given(new):
            if before.get(given.name) != given.value or given.spelling not in str(old):
                yield " ".join(map(quoted, new.argv[given.start : given.end]))
        yield from (f"{name}={quoted(value)}" for name, value in new.added.items())
        yield from (" ".join(map(quoted, words)) for words in new.setup if words not in old.setup)
        yield from (f"no --{name}" for name in before if name not in after)
        yield from (f"no {name}" for name in old.environment if name not in new.environment)

    def _start(self, old: Process, new: Process) -> Step:
        if old.origin.lossy:
            return Step(f"In the script, give the job on {old.host}: {', '.join(self._changes(old, new))}.")
        text = f"start it {'with this correction' if str(new) != str(old) else 'as before'}"
        if old.pid:
            text = f"end the job, and {text}. Of its variables, only those that were read are shown"
        elif old.origin.by_srun:
            text += ". This is what srun should start there"
        return Step(
            f"{text[0].upper()}{text[1:]}.", Command(str(new)), new.host, user=self.scene.user_of(old), launch=True
        )

    @property
    def relaunch(self) -> list[Step]:
        """Every process's command, the corrected ones first."""
        changed = {old: new for old, new in self.corrected.items() if str(new) != str(old)}
        same = {old: old for old in self.corrected if old not in changed and not old.origin.lossy}
        return [self._start(old, new) for old, new in (changed | same).items()] or [Step("Start the job again.")]

    def names(self, host: str) -> list[str]:
        """What that node must look up."""
        return list(unique(endpoint.address for endpoint in self.endpoints.values()))

    def further_dials(self, host: str) -> list[ConnectRequest]:
        return []

    def why_gloo(self, process: Process) -> str | None:
        """Why this member is sure to make a Gloo group."""
        if self.members[process].get("TORCH_DISTRIBUTED_DEBUG", "").upper() == "DETAIL":
            return "TORCH_DISTRIBUTED_DEBUG=DETAIL makes a Gloo group beside every NCCL one."
        return None if self.gpus(process) else "With no GPU, the job's group is Gloo's."

    def gpus(self, process: Process) -> int:
        return self.scene.gpus(process.host, self.members[process])

    @cached_property
    def endpoint_owner(self) -> str | None:
        """The first node of the job that an endpoint leads to."""
        found = (
            self.scene.owners(address)
            for endpoint in unique(self.endpoints.values())
            for host in self.hosts
            for address in self.scene.resolve(host, endpoint.address).addresses
        )
        return next((owners[0] for owners in found if len(owners) == 1 and owners[0] in self.hosts), None)

    def set_option(self, process: Process, name: str, value: object) -> None:
        self.corrected[process] = self.GRAMMAR.changed(
            self.corrected[process], name, None if value is None else str(value)
        )

    def set_variable(self, process: Process, name: str, value: object) -> None:
        """None takes it out."""
        old = self.corrected[process]
        environment = {key: item for key, item in old.environment.items() if key != name or value is not None}
        self.corrected[process] = replace(
            old, environment=environment, added=old.added | ({} if value is None else {name: str(value)})
        )

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        """Have the ranks of these members get a variable."""
        for process, value in values.items():
            self.set_variable(process, name, value)
        return (RELAUNCH,)

    def wrong_spelling(self, process: Process, spelling: str) -> str | None:
        """Why the launcher would refuse this spelling of an option that it has."""
        return None
