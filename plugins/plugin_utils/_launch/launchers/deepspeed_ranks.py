"""The ranks that DeepSpeed has started, as a running job shows them."""

from __future__ import annotations

from collections.abc import Mapping

from ..._common.command import command
from ..._common.text import unique
from ..._findings.finding import Step
from ..cluster_view import ClusterView
from ..process import Process
from ..words import quoted
from .deepspeed import INFERRED, DeepSpeed
from .deepspeed_edits import set_in_environment
from .launcher import RELAUNCH, Endpoint
from .ranks import FromEnvironment


class DeepSpeedRanks(FromEnvironment):
    """A correction goes into the command that started them, where that can be seen."""

    NAME = "DeepSpeed"

    def __init__(self, scene: ClusterView, processes: list[Process], starters: list[Process]) -> None:
        super().__init__(scene, processes)
        self._starter = DeepSpeed(scene, starters) if starters else None
        self._options = ""

    @property
    def endpoint_source(self) -> tuple[str, ...]:
        return () if self._starter and "master-addr" in self._starter.given else (INFERRED.format(self.store_host),)

    def set_endpoint(self, endpoint: Endpoint) -> None:
        self._options = " with " + command("--master_addr", endpoint.address, "--master_port", endpoint.port)
        if self._starter:
            self._starter.set_endpoint(endpoint)

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        wanted = unique(values.values())
        if not self._starter or wanted[1:]:
            lines = " or ".join(f"{name}={quoted(value)}" if value else f"no {name}" for value in wanted)
            return Step(f"Give each node's ranks {lines}, by .deepspeed_env or by its own ~/.bashrc."), RELAUNCH
        first = self._starter.processes[0]
        edit = set_in_environment(f"{first.directory}/.deepspeed_env", name, wanted[0])
        return Step(f"Set {name} for every rank.", edit, first.host, user=self.scene.user_of(first)), RELAUNCH

    @property
    def relaunch(self) -> list[Step]:
        return (
            self._starter.relaunch
            if self._starter
            else [Step(f"End the job, and start DeepSpeed again{self._options}.")]
        )
