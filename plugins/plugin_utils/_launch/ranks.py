"""Jobs whose user numbers the ranks: fairseq, and processes that get RANK and WORLD_SIZE."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from .._diagnose.finding import Finding, Step, listing, unique
from .._diagnose.gpus import GPU_MISSING
from .launcher import LAUNCHER_CONFIG, NUMBER, PORT, RANK_LAYOUT, RELAUNCH, Endpoint, Launcher, Roster, split_endpoint
from .options import Grammar
from .process import Process

_PORT = 29500


class Span(NamedTuple):
    first: int
    ranks: int
    world_size: int

    def __str__(self) -> str:
        return f"ranks {self.first} to {self.first + self.ranks - 1}" if self.ranks > 1 else f"rank {self.first}"


class Numbered(Launcher):
    RANK: str
    WORLD_SIZE: str

    @abstractmethod
    def span(self, process: Process) -> Span: ...

    @abstractmethod
    def set_number(self, process: Process, name: str, value: int) -> None: ...

    @cached_property
    def _order(self) -> list[Process]:
        """As the user meant them. Of those that tie, the one at the store's address comes first."""
        owner = next(filter(None, map(self.owner_of, unique(self.endpoints.values()))), None)
        return sorted(self.processes, key=lambda process: (self.span(process).first, process.host != owner))

    @property
    def store_host(self) -> str:
        return self._order[0].host

    @property
    def roster(self) -> Roster:
        spans = {process: self.span(process) for process in self._order}
        size = Counter(span.world_size for span in spans.values()).most_common(1)[0][0]
        return Roster(
            "rank", size, {process: range(span.first, span.first + span.ranks) for process, span in spans.items()}
        )

    def layout(self) -> Iterator[Finding]:
        if self.miscounted:
            return
        spans = {process: self.span(process) for process in self._order}
        *starts, total = accumulate((span.ranks for span in spans.values()), initial=0)
        evidence = (
            f"As given, {listing([f'{process.host} has {span}' for process, span in spans.items()])}.",
            f"{self.RANK} must be {listing(list(map(str, starts)))} on {listing([process.host for process in spans])}.",
        )
        for (process, span), start in zip(spans.items(), starts, strict=True):
            for name, given, right in ((self.RANK, span.first, start), (self.WORLD_SIZE, span.world_size, total)):
                if given != right:
                    self.set_number(process, name, right)
                    summary = f"On {process.host}, {name} is {given}, and must be {right}."
                    yield Finding(RANK_LAYOUT, (process.host,), summary, (RELAUNCH,), evidence)


class FromEnvironment(Numbered):
    NAME = "env://"
    RANK, WORLD_SIZE = "RANK", "WORLD_SIZE"
    JUDGED = {"RANK": NUMBER, "WORLD_SIZE": NUMBER, "MASTER_ADDR": ".*", "MASTER_PORT": PORT}

    def span(self, process: Process) -> Span:
        return Span(int(process.environment.get("RANK", 0)), 1, int(process.environment.get("WORLD_SIZE", 0)))

    def set_number(self, process: Process, name: str, value: int) -> None:
        self.set_variable(process, name, value)

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        return {
            process: Endpoint(variables.get("MASTER_ADDR", "127.0.0.1"), int(variables.get("MASTER_PORT", _PORT)))
            for process, variables in self.members.items()
        }

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_variable(process, "MASTER_ADDR", endpoint.address)
            self.set_variable(process, "MASTER_PORT", endpoint.port)

    def findings(self) -> Iterator[Finding]:
        yield from self.layout()
        for process, endpoint in self.endpoints.items():
            wanted = {"RANK": 0, "MASTER_ADDR": endpoint.address, "MASTER_PORT": endpoint.port}
            for name in wanted.keys() - process.environment.keys() - self.corrected[process].added.keys():
                self.set_variable(process, name, wanted[name])
                yield Finding(LAUNCHER_CONFIG, (process.host,), f"On {process.host}, {name} is not set.", (RELAUNCH,))


class Fairseq(Numbered):
    NAME = "fairseq"
    RANK, WORLD_SIZE = "--distributed-rank", "--distributed-world-size"
    GRAMMAR = Grammar(
        (*(f"distributed-{name}" for name in ("rank", "world-size", "init-method", "port", "backend")), "device-id"),
        ("distributed-no-spawn",),
        joiner="-",
        has_script=False,
        hydra_group="distributed_training",
    )
    JUDGED = {
        **dict.fromkeys(("distributed-rank", "distributed-world-size", "distributed-port"), NUMBER),
        "distributed-init-method": rf"tcp://(\[[\w.:]+\]|[\w.-]+):({PORT})|(file|env)://.*",
    }
    _numbers_given = False

    def _spawns(self, process: Process) -> bool:
        return self.settings(process).get("distributed-no-spawn", "false").lower() == "false"

    def _by_slurm(self, process: Process) -> bool:
        given = self.settings(process)
        return "distributed-init-method" not in given and int(given.get("distributed-port", 0)) > 0

    @cached_property
    def _on_host(self) -> Counter[str]:
        return Counter(process.host for process in self.processes)

    def _crowded(self, process: Process) -> bool:
        """Several on one node each spawn a worker for the same GPUs."""
        own_gpus = "CUDA_VISIBLE_DEVICES" in process.environment
        return self._spawns(process) and self._on_host[process.host] > 1 and not own_gpus

    def span(self, process: Process) -> Span:
        given, gpus = self.settings(process), self.gpus(process)
        world_size = int(given.get("distributed-world-size", max(gpus, 1)))
        ranks = max(gpus, 1) if self._spawns(process) and not self._crowded(process) else 1
        alone = not self.processes[1:]
        return Span(int(given.get("distributed-rank", 0)), min(ranks, world_size) if alone else ranks, world_size)

    def set_number(self, process: Process, name: str, value: int) -> None:
        self.set_option(process, name.removeprefix("--"), value)

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        found = {}
        for process in self.processes:
            given = self.settings(process)
            if self._by_slurm(process):
                found[process] = Endpoint(self.processes[0].host, int(given["distributed-port"]))
            elif method := re.fullmatch("tcp://(.*)", given.get("distributed-init-method", f"tcp://localhost:{_PORT}")):
                found[process] = split_endpoint(method[1], _PORT)
        return found if self.processes[1:] or "distributed-init-method" in self.settings(self.processes[0]) else {}

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_option(process, "distributed-init-method", f"tcp://{endpoint}")
        self._numbers_given = True

    def why_gloo(self, process: Process) -> str | None:
        asked = self.settings(process).get("distributed-backend") == "gloo"
        return "--distributed-backend is gloo." if asked else super().why_gloo(process)

    def findings(self) -> Iterator[Finding]:
        devices: Counter[str] = Counter()
        for process in self._order:
            if self._crowded(process):
                self.set_option(process, "distributed-no-spawn", "")
                self.set_option(process, "device-id", devices[process.host])
                devices[process.host] += 1
                summary = (
                    f"On {process.host}, each of {self._on_host[process.host]} processes spawns a worker for every GPU."
                )
                yield Finding(RANK_LAYOUT, (process.host,), summary, (RELAUNCH,))
            elif self._spawns(process) and not self.gpus(process) and self.endpoints:
                step = Step(f"Leave {process.host} out of the job, or have its GPUs mended.", for_admin=True)
                summary = f"On {process.host}, the job sees no GPU, so fairseq spawns no worker."
                yield Finding(GPU_MISSING, (process.host,), summary, (step,))
        if self.processes[1:] and not self.endpoints:
            self.gaps.append("only a tcp:// init method is checked")
        layout = list(self.layout() if self._numbers_given or not all(map(self._by_slurm, self.processes)) else ())
        # Slurm's numbers were right, and have to be written out only because the correction names the address.
        yield from () if all(map(self._by_slurm, self.processes)) else layout
