"""Jobs whose user numbers the ranks: fairseq, and processes that get RANK and WORLD_SIZE."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from ..process import Process
from .launcher import MASTER_PORT, NUMBER, PORT, Endpoint, Launcher, Roster, split_endpoint
from .options import Grammar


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
    def order(self) -> list[Process]:
        """As the user meant them. Of those that tie, the one at the store's address comes first."""
        return sorted(
            self.processes, key=lambda process: (self.span(process).first, process.host != self.endpoint_owner)
        )

    @property
    def store_host(self) -> str:
        return self.order[0].host

    @property
    def roster(self) -> Roster:
        spans = {process: self.span(process) for process in self.order}
        size = Counter(span.world_size for span in spans.values()).most_common(1)[0][0]
        return Roster(
            "rank", size, {process: range(span.first, span.first + span.ranks) for process, span in spans.items()}
        )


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
            process: Endpoint(variables.get("MASTER_ADDR", "127.0.0.1"), int(variables.get("MASTER_PORT", MASTER_PORT)))
            for process, variables in self.members.items()
        }

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_variable(process, "MASTER_ADDR", endpoint.address)
            self.set_variable(process, "MASTER_PORT", endpoint.port)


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
    numbers_given = False
    """A correction names the address, after which fairseq no longer takes its numbers from Slurm."""

    def spawns(self, process: Process) -> bool:
        return self.settings(process).get("distributed-no-spawn", "false").lower() == "false"

    def by_slurm(self, process: Process) -> bool:
        given = self.settings(process)
        return "distributed-init-method" not in given and int(given.get("distributed-port", 0)) > 0

    @cached_property
    def on_host(self) -> Counter[str]:
        return Counter(process.host for process in self.processes)

    def crowded(self, process: Process) -> bool:
        """Several on one node each spawn a worker for the same GPUs."""
        own_gpus = "CUDA_VISIBLE_DEVICES" in process.environment
        return self.spawns(process) and self.on_host[process.host] > 1 and not own_gpus

    def span(self, process: Process) -> Span:
        given, gpus = self.settings(process), self.gpus(process)
        world_size = int(given.get("distributed-world-size", max(gpus, 1)))
        ranks = max(gpus, 1) if self.spawns(process) and not self.crowded(process) else 1
        alone = not self.processes[1:]
        return Span(int(given.get("distributed-rank", 0)), min(ranks, world_size) if alone else ranks, world_size)

    def set_number(self, process: Process, name: str, value: int) -> None:
        self.set_option(process, name.removeprefix("--"), value)

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        found = {}
        for process in self.processes:
            given = self.settings(process)
            if self.by_slurm(process):
                found[process] = Endpoint(self.processes[0].host, int(given["distributed-port"]))
            elif method := re.fullmatch(
                "tcp://(.*)", given.get("distributed-init-method", f"tcp://localhost:{MASTER_PORT}")
            ):
                found[process] = split_endpoint(method[1], MASTER_PORT)
        return found if self.processes[1:] or "distributed-init-method" in self.settings(self.processes[0]) else {}

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_option(process, "distributed-init-method", f"tcp://{endpoint}")
        self.numbers_given = True

    def why_gloo(self, process: Process) -> str | None:
        asked = self.settings(process).get("distributed-backend") == "gloo"
        return "--distributed-backend is gloo." if asked else super().why_gloo(process)
