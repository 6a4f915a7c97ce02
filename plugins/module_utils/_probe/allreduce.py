"""Start this node's ranks and watch them, up to a hard deadline."""

from __future__ import annotations

import os
import re
import socket
import time

from .._agent.channel import STUB, ChannelError, ChannelTimeoutError, Child
from .._concurrent import Batch
from .._model.codec import encode
from .._model.traffic import GroupOrder, RankResult
from .._observe.libnccl import NCCL_LOGGING

_WORKER_MODULES = ("_agent.loader", "_agent.channel", "_probe.worker")


class _Rank:
    def __init__(self, order: GroupOrder, local_rank: int, sources: dict[str, str]) -> None:
        self._order = order
        self._local_rank = local_rank
        self._sources = sources
        self._network: str | None = None
        self._phase, self._phase_started = "start", time.monotonic()
        self._deadline = self._phase_started + order.deadline_s

    def _read_log(self, line: str) -> None:
        if chosen := re.search(r"NCCL INFO Using network (.+)", line):
            self._network = chosen[1]

    def _follow(self, child: Child) -> tuple[str, str | None]:
        arguments = {"order": encode(self._order), "local_rank": self._local_rank, "deadline_s": self._order.deadline_s}
        try:
            child.load(self._sources, "_probe.worker", arguments, self._order.deadline_s)
            while "phase" in (message := child.receive(self._deadline - time.monotonic())):
                self._phase, self._phase_started = message["phase"], time.monotonic()
        except ChannelTimeoutError:
            return "timeout", f"still in {self._phase} at the deadline of {self._order.deadline_s:.0f} s"
        except ChannelError as error:
            return "failed", str(error)
        return message["outcome"], message["error"]

    def run(self) -> RankResult:
        environment = {**os.environ, **(NCCL_LOGGING if self._order.backend == "nccl" else {})}
        # Without -u, NCCL's log stays in C's buffer and is lost with the process.
        child = Child([self._order.python, "-B", "-u", "-c", STUB], self._read_log, env=environment)
        outcome, error = self._follow(child)
        child.process.kill()
        return RankResult(
            backend=self._order.backend,
            rank=self._order.first_rank + self._local_rank,
            outcome=outcome,
            phase=self._phase,
            phase_s=round(time.monotonic() - self._phase_started, 2),
            error=error and error[:1000],
            network=self._network,
            log=() if outcome == "passed" else tuple(child.output),
        )


class Ranks:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {name: sources[name] for name in _WORKER_MODULES}
        self._held: list[socket.socket] = []

    def hold_store_port(self) -> int:
        """Keep a free port from other programs until the ranks start. Nothing listens on it meanwhile."""
        holder = socket.socket()
        holder.bind(("", 0))
        self._held.append(holder)
        return int(holder.getsockname()[1])

    def start(self, groups: list[GroupOrder]) -> None:
        for holder in self._held:
            holder.close()
        self._ranks = [_Rank(group, index, self._sources) for group in groups for index in range(group.local_ranks)]
        self._running = Batch(_Rank.run, self._ranks, len(self._ranks))

    def results(self) -> list[RankResult]:
        finished = self._running.results()
        return [finished[rank] for rank in self._ranks]
