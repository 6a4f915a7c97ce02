"""The rounds of preflight and inspect. The controller takes part if DeepSpeed is started on it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from ...module_utils._common.codec import decode
from ...module_utils._model import activity, launch
from ...module_utils._model.collectives import SAMPLE_TIMEOUT_S
from ...module_utils._model.launch_files import READ_LAUNCH_FILES
from ...module_utils._model.operation import Operation
from .._cluster.observations import NodeRecord
from .._common.addresses import working_addresses
from .._common.text import grouped, unique
from .._common.units import format_duration
from .._rounds import DEFAULT_TIMEOUT_S, Request, Requests, Round
from .cluster_view import ClusterView, is_loopback_or_any
from .launchers.deepspeed import DeepSpeed
from .launchers.files import ReadsFiles
from .launchers.kinds import job_of
from .launchers.launcher import Launcher
from .launchers.mpirun import Mpirun
from .process import CONTROLLER, Process
from .progress.plan import intact_jobs_by_node, jobs_by_node, reading_times, unsettled, wants_stacks
from .progress.verdict import watch_s
from .reading.node_facts import with_node_facts
from .reading.running import running_jobs
from .rules import paths
from .words import as_path, is_known


class JobCheck(NamedTuple):
    """One run of preflight or inspect."""

    cluster: ClusterView
    launch: list[Process] | None
    """The processes that preflight checks, or None for inspect, which looks for running jobs."""
    token: str = ""

    def jobs(self) -> list[Launcher]:
        """Return the jobs to check. A launch is skipped if one of its nodes could not be probed."""
        if self.launch is None:
            return running_jobs(self.cluster)
        lost = {name for name, record in self.cluster.observations.records.items() if record.problem}
        job = job_of(self.cluster, with_node_facts(self.launch, self.cluster))
        return [] if any(process.host in lost for process in self.launch) else [job]


def _save_facts(record: NodeRecord, _request: Request, response: Any) -> NodeRecord:
    return replace(record, job_facts=(record.job_facts or launch.JobFacts()).updated(decode(launch.JobFacts, response)))


def _request(operation: Operation, timeout_s: float = DEFAULT_TIMEOUT_S, /, **arguments: Any) -> Request:
    return Request(operation, arguments, timeout_s, _save_facts)


def _read_processes(job_check: JobCheck) -> Requests:
    hosts = () if job_check.launch else (*job_check.cluster.nodes, CONTROLLER)
    records = job_check.cluster.observations.records
    sees_others = {host for host, record in records.items() if record.pod and record.pod.host_pid}
    return {host: _request(launch.READ_PROCESSES, own_container=host in sees_others) for host in hosts}


def _read_launch_files(job_check: JobCheck) -> Requests:
    requests = (job.file_requests() for job in job_check.jobs() if isinstance(job, ReadsFiles))
    return {host: _request(READ_LAUNCH_FILES, **arguments) for own in requests for host, arguments in own.items()}


def _read_launcher_host(job_check: JobCheck) -> Requests:
    return {
        job.launch_host: _request(launch.READ_LAUNCHER_HOST, **files)
        for job in job_check.jobs()
        if isinstance(job, DeepSpeed | Mpirun) and (files := job.known(job.file_arguments))
    }


def _try_ssh(job_check: JobCheck) -> Requests:
    return {
        job.launch_host: _request(
            launch.TRY_SSH, 60 + launch.SSH_TIMEOUT_S * math.ceil(len(ssh["hosts"]) / launch.SSH_THREADS), **ssh
        )
        for job in job_check.jobs()
        if isinstance(job, DeepSpeed | Mpirun) and (ssh := job.known(job.ssh_arguments))
    }


def _program_path(process: Process) -> str:
    """Return a file in the `bin` directory of the job's Python environment, if the command names one."""
    activated = (argv[1] for argv in process.setup if argv[1:] and argv[1].endswith("/bin/activate"))
    paths = map(as_path, (*process.argv[:1], *activated))
    return next((path for path in paths if is_known(path) and path.startswith(("/", "~"))), "")


def _open_ports(job_check: JobCheck) -> Requests:
    names: dict[str, list[str | None]] = defaultdict(list)
    ports: dict[str, list[int]] = defaultdict(list)
    programs: dict[str, str] = {}
    needed = {host: own for job in job_check.jobs() for host, own in paths.requests(job).items()}
    for job in job_check.jobs():
        own_ports = unique(endpoint.port for endpoint in job.known_endpoints.values())
        programs |= {process.host: _program_path(process) for process in job.members}
        for host in job.hosts:
            names[host] += job.attempt(job.names_to_resolve, host)
            names[host] += (item.environment.get("MASTER_ADDR") for item in job.cluster.running(host).values())
            ports[host] += own_ports[:8]
    nodes = job_check.cluster.nodes
    return {
        host: _request(
            launch.OPEN_PORTS,
            node=host,
            token=job_check.token,
            names=unique(filter(None, names[host])),
            addresses=unique(
                item.ip for item in working_addresses(nodes[host].job.network, nodes[host].rail_addresses)
            ),
            ports=unique(filter(None, ports[host])),
            running=not job_check.launch,
            program=program,
            paths=needed.get(host, []),
        )
        for host, program in programs.items()
    }


def _connects(job: Launcher) -> Iterator[tuple[str, launch.ConnectRequest]]:
    """Yield the connections to test, each with its source host.

    Every node connects to all addresses of the store's host and of its two neighbours in the job.
    """
    cluster, hosts = job.cluster, job.hosts
    store = job.store_host if job.known_endpoints else ""
    for index, host in enumerate(hosts):
        yield from ((host, request) for request in job.attempt(job.extra_connects, host))
        for peer in unique(filter(None, (store, hosts[index - 1], hosts[(index + 1) % len(hosts)]))):
            ports = cluster.opened_ports(peer).ports if peer != host else {}
            for address, port in ports.items():
                if cluster.owners(address) == [peer]:
                    yield host, launch.ConnectRequest(peer, address, port)
    opened = cluster.opened_ports(store)
    for process, endpoint in job.known_endpoints.items():
        # Never connect to a running job's port, or to a port that another process has.
        free = process.pid is None and str(endpoint.port) not in opened.taken
        resolved = cluster.resolve(process.host, endpoint.address).addresses
        forwarded = [address for address in resolved if not cluster.owners(address) and not is_loopback_or_any(address)]
        for address in (*opened.ports, *forwarded) if process.host != store else ():
            ports_there = filter(None, (free and endpoint.port, address not in forwarded and opened.spare_port))
            yield from ((process.host, launch.ConnectRequest(store, address, port)) for port in ports_there)


def _connection_tests(job_check: JobCheck) -> Iterator[tuple[str, tuple[launch.ConnectRequest, ...], float]]:
    """Yield each host with the connections that it tests for all jobs, and the timeout of each one."""
    requests = grouped(connect for job in job_check.jobs() for connect in _connects(job))
    for host, own in requests.items():
        yield host, unique(own), job_check.cluster.nodes[host].settings.timeouts.path_s


def _start_connects(job_check: JobCheck) -> Requests:
    return {
        host: _request(launch.START_CONNECTS, token=job_check.token, connections=requests, timeout_s=timeout_s)
        for host, requests, timeout_s in _connection_tests(job_check)
    }


def _collect_connects(job_check: JobCheck) -> Requests:
    waits = {
        host: math.ceil(len(requests) / launch.CONNECT_THREADS) * (3 * timeout_s + 30)
        for host, requests, timeout_s in _connection_tests(job_check)
    }
    return {host: _request(launch.COLLECT_CONNECTS, wait_s + 30, wait_s=wait_s) for host, wait_s in waits.items()}


def _start_watch(job_check: JobCheck) -> Requests:
    return {
        host: _request(activity.START_WATCH, DEFAULT_TIMEOUT_S + SAMPLE_TIMEOUT_S * len(jobs), jobs=jobs)
        for host, jobs in jobs_by_node(job_check.jobs()).items()
    }


def _read_watch(watched: Callable[[], list[Launcher]], until_s: float) -> Requests:
    return {
        host: _request(
            activity.READ_WATCH,
            1.1 * until_s + DEFAULT_TIMEOUT_S + SAMPLE_TIMEOUT_S * len(jobs),
            jobs=jobs,
            until_s=until_s,
            stacks=wants_stacks(until_s),
        )
        for host, jobs in jobs_by_node(watched()).items()
    }


def _ask_ras_again(job_check: JobCheck) -> Requests:
    return {
        host: _request(activity.ASK_RAS_AGAIN, DEFAULT_TIMEOUT_S + SAMPLE_TIMEOUT_S * len(jobs), jobs=jobs)
        for host, jobs in intact_jobs_by_node(job_check.jobs()).items()
    }


def _watch_rounds(job_check: JobCheck) -> Iterator[Round]:
    """Yield the rounds of an inspection that tell whether the jobs move."""
    yield Round(activity.START_WATCH.name, "Start to watch the ranks", partial(_start_watch, job_check))
    watched = cache(lambda: unsettled(job_check.jobs()))
    asked = cache(partial(_ask_ras_again, job_check))
    for until_s in reading_times(watch_s(job_check.cluster)):
        title = f"Watch the ranks for {format_duration(until_s)}"
        yield Round(f"{activity.READ_WATCH.name}_{until_s:g}", title, partial(_read_watch, watched, until_s))
        yield Round(f"{activity.ASK_RAS_AGAIN.name}_{until_s:g}", "Ask NCCL's RAS", asked)


_ROUNDS = (
    (launch.READ_PROCESSES, "Read the job's processes", _read_processes),
    (READ_LAUNCH_FILES, "Read the files that the launch names", _read_launch_files),
    (launch.READ_LAUNCHER_HOST, "Read the launcher's hostfile", _read_launcher_host),
    (launch.TRY_SSH, "Test ssh to the launcher's hosts", _try_ssh),
    (launch.OPEN_PORTS, "Resolve the job's host names and test its ports", _open_ports),
    (launch.START_CONNECTS, "Start the job's connection tests", _start_connects),
    (launch.COLLECT_CONNECTS, "Collect the connection results", _collect_connects),
)


def job_rounds(job_check: JobCheck) -> list[Round]:
    """Return the rounds in order. Each is planned from the results of the earlier ones."""
    rounds = [Round(operation.name, title, partial(plan, job_check)) for operation, title, plan in _ROUNDS]
    return rounds if job_check.launch else [*rounds, *_watch_rounds(job_check)]
