"""A program whose way of starting its ranks is not known, such as Ray, vLLM or a binary."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from ..cluster_view import ClusterView
from ..process import LauncherName, Process, is_other_launcher, target_index
from ..words import quoted
from .launcher import Endpoint, Launcher


class UnknownLauncher(Launcher):
    """A job to which only the rules that need no launcher apply."""

    NAME: ClassVar[LauncherName] = "an unknown launcher"

    def __init__(self, cluster: ClusterView, processes: list[Process], gap: str = "") -> None:
        super().__init__(cluster, processes)
        argv = processes[0].argv
        index = target_index(argv)
        program = quoted(argv[0 if "-c" in argv[:index] else index]) if argv else "what starts the job"
        if processes[0].origin.unread and not is_other_launcher(argv):
            # The launcher may be known, and hidden by the part of the script that was not followed.
            gap = gap or "the job's ranks and its rendezvous are not checked"
        self.gaps.append(gap or f"{program} is not a known launcher, so its ranks and its rendezvous are not checked")

    @classmethod
    def starts_remote_ranks(cls, process: Process) -> bool:
        """Return whether a batch script runs it once, in which case it has to reach the other nodes itself."""
        return process.origin.in_batch and not process.origin.by_srun

    @cached_property
    def members(self) -> dict[Process, dict[str, str]]:
        first = self.processes[0]
        everywhere = [replace(first, host=host) for host in self.cluster.nodes]
        processes = everywhere if self.starts_remote_ranks(first) else self.processes
        return {process: self.cluster.environment(process) for process in processes}

    @property
    def endpoints(self) -> Mapping[Process, Endpoint]:
        return {}

    @property
    def store_host(self) -> str:
        return self.hosts[0]

    def set_endpoint(self, endpoint: Endpoint) -> None:
        """Do nothing, since the job has no endpoint that is known."""

    def set_variable(self, process: Process, name: str, value: object) -> None:
        super().set_variable(process if process in self.corrected else self.processes[0], name, value)

    def gloo_reason(self, process: Process) -> str | None:
        """Return None, since the program may not use torch at all."""
        return None
