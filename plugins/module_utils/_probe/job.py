"""The agent's operations for a preflight check or an inspection."""

from __future__ import annotations

import mmap
from dataclasses import replace
from typing import Any

from .._common.batch import Batch
from .._common.codec import decode
from .._model.job_paths import PathRequest
from .._model.launch import CONNECT_THREADS, ConnectRequest, ConnectResult, JobFacts, OpenedPorts
from .._model.traffic import Failure
from .._observe.deepspeed import observe_launcher_host, try_hosts
from .._observe.job_paths import check_paths
from .._observe.launch_files import observe_launch_files
from .._observe.names import look_up
from .._observe.processes import observe_processes
from .._observe.software import torch_version_beside
from .job_ports import bind_error, spare_port, try_connect
from .listeners import Listeners
from .probe import Probe
from .watch import Watch


class JobProbe(Probe):
    def read_processes(self, own_container: bool = False) -> JobFacts:
        return JobFacts(processes=observe_processes(own_container))

    def read_launch_files(self, **arguments: Any) -> JobFacts:
        return JobFacts(launch_files=observe_launch_files(**arguments))

    def read_launcher_host(self, **arguments: Any) -> JobFacts:
        return JobFacts(launcher_host=observe_launcher_host(**arguments))

    def try_ssh(self, **arguments: Any) -> JobFacts:
        return JobFacts(ssh_results=try_hosts(**arguments))

    def open_ports(
        self,
        node: str,
        token: str,
        names: list[str],
        addresses: list[str],
        ports: list[int],
        running: bool,
        program: str,
        paths: list[Any],
    ) -> JobFacts:
        """Check that the job's ports are free, and listen on them. The ports of a `running` job are left alone."""
        tried = [] if running else ports
        taken = {str(port): error for port in tried if (error := bind_error(port))}
        spare = spare_port(ports[0], ports) if ports else None
        for port in filter(None, (*tried, spare)):
            if str(port) not in taken:
                Listeners(node, token, addresses, [], port)
        ephemeral = Listeners(node, token, addresses, []).tcp_ports
        opened = OpenedPorts(look_up(names), ephemeral, taken, spare, torch_version_beside(program), mmap.PAGESIZE)
        return JobFacts(opened=replace(opened, paths=check_paths([decode(PathRequest, item) for item in paths])))

    def start_connects(self, token: str, connections: list[Any], timeout_s: float) -> JobFacts:
        self._connections = [decode(ConnectRequest, item) for item in connections]
        self._connecting = Batch(lambda item: try_connect(item, token, timeout_s), self._connections, CONNECT_THREADS)
        return JobFacts()

    def collect_connects(self, wait_s: float) -> JobFacts:
        done, stuck = self._connecting.results(wait_s), Failure("stuck", "the call had not returned at the deadline")
        results = (done.get(item, ConnectResult(item, stuck, None)) for item in self._connections)
        return JobFacts(connections=tuple(results))

    def start_watch(self, jobs: list[dict[str, Any]]) -> JobFacts:
        """Start to sample the ranks. Each job has the `pids` of its ranks here, and `ask_ras`."""
        self._watch = Watch([pid for job in jobs for pid in job["pids"]])
        return JobFacts(collectives=self._watch.sample_collectives(jobs))

    def read_watch(self, jobs: list[dict[str, Any]], until_s: float, stacks: bool) -> JobFacts:
        activity = self._watch.read(until_s, stacks)
        return JobFacts(activity=activity, collectives=self._watch.sample_collectives(jobs))

    def ask_ras_again(self, jobs: list[dict[str, Any]]) -> JobFacts:
        """Repeat the last sample of jobs that the controller has just found intact."""
        return JobFacts(collectives=self._watch.resample_collectives(jobs))
