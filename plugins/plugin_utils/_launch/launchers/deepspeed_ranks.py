"""The ranks of a running DeepSpeed job."""

from __future__ import annotations

from collections.abc import Mapping

from ..._common.command import command
from ..._common.text import unique
from ..._findings.finding import Step
from ..cluster_view import ClusterView
from ..process import Process
from ..words import quoted
from .deepspeed import INFERRED_MASTER, DeepSpeed
from .deepspeed_files import set_in_environment_file
from .launcher import RELAUNCH, Endpoint
from .ranks import FromEnvironment


class DeepSpeedRanks(FromEnvironment):
    """Ranks that DeepSpeed started. Corrections go into the `deepspeed` command, if its process was found."""

    NAME = "DeepSpeed"

    def __init__(self, cluster: ClusterView, processes: list[Process], launchers: list[Process]) -> None:
        super().__init__(cluster, processes)
        self._launcher = DeepSpeed(cluster, launchers) if launchers else None
        self._options = ""

    @property
    def endpoint_source(self) -> tuple[str, ...]:
        explicit = self._launcher and "master-addr" in self._launcher.options
        return () if explicit else (INFERRED_MASTER.format(self.store_host),)

    def set_endpoint(self, endpoint: Endpoint) -> None:
        self._options = " with " + command("--master_addr", endpoint.address, "--master_port", endpoint.port)
        if self._launcher:
            self._launcher.set_endpoint(endpoint)

    def set_for_ranks(self, name: str, values: Mapping[Process, str | None]) -> tuple[Step, ...]:
        distinct = unique(values.values())
        if not self._launcher or distinct[1:]:
            lines = " or ".join(f"{name}={quoted(value)}" if value else f"no {name}" for value in distinct)
            return Step(f"Give each node's ranks {lines}, in .deepspeed_env or in that node's ~/.bashrc."), RELAUNCH
        first = self._launcher.processes[0]
        edit = set_in_environment_file(f"{first.directory}/.deepspeed_env", name, distinct[0])
        return Step(f"Set {name} for every rank.", edit, first.host, user=self.cluster.user_of(first)), RELAUNCH

    @property
    def relaunch(self) -> list[Step]:
        if self._launcher:
            return self._launcher.relaunch
        return [Step(f"Stop the job and start DeepSpeed again{self._options}.")]
