"""The rounds of a preflight or an inspection. The controller takes part where DeepSpeed is started on it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ...module_utils._common.codec import decode
from ...module_utils._model.launch import (
    COLLECT_CONNECTS,
    CONNECT_THREADS,
    OPEN_PORTS,
    READ_LAUNCHER_HOST,
    READ_PROCESSES,
    START_CONNECTS,
    TRY_SSH,
    ConnectRequest,
    JobFacts,
)
from ...module_utils._model.operation import Operation
from ...module_utils._observe.deepspeed import SSH_THREADS, SSH_TIMEOUT_S
from .._cluster.observations import NodeRecord
from .._common.addresses import working_addresses
from .._common.text import unique
from .._rounds import DEFAULT_TIMEOUT_S, Request, Requests, Round
from .cluster_view import ClusterView, leads_nowhere
from .launchers.deepspeed import DeepSpeed
from .launchers.kinds import LAUNCHERS
from .launchers.launcher import Launcher
from .process import CONTROLLER, Process
from .reading.running import running_jobs
from .words import as_path, is_known


class JobCheck(NamedTuple):
    scene: ClusterView
    launch: list[Process] | None
    """None to look for the jobs that run."""
    token: str = ""

    @property
    def lost(self) -> list[str]:
        return [name for name, record in self.scene.observations.records.items() if record.problem]

    def jobs(self) -> list[Launcher]:
        """A launch cannot be judged with one of its nodes missing."""
        if self.launch is None:
            return running_jobs(self.scene)
        job = LAUNCHERS[self.launch[0].program.launcher](self.scene, self.launch)
        return [] if any(process.host in self.lost for process in self.launch) else [job]


def _save_facts(record: NodeRecord, _request: Request, reply: Any) -> NodeRecord:
    return replace(record, answers=(record.answers or JobFacts()).updated(decode(JobFacts, reply)))


def _request(operation: Operation, timeout_s: float = DEFAULT_TIMEOUT_S, /, **arguments: Any) -> Request:
    return Request(operation, arguments, timeout_s, _save_facts)


def _read_processes(inquiry: JobCheck) -> Requests:
    return {} if inquiry.launch else dict.fromkeys((*inquiry.scene.nodes, CONTROLLER), _request(READ_PROCESSES))


def _read_launching(inquiry: JobCheck) -> Requests:
    return {
        job.at: _request(READ_LAUNCHER_HOST, **job.files_wanted())
        for job in inquiry.jobs()
        if isinstance(job, DeepSpeed)
    }


def _reach(inquiry: JobCheck) -> Requests:
    return {
        job.at: _request(TRY_SSH, 60 + SSH_TIMEOUT_S * math.ceil(len(wanted["hosts"]) / SSH_THREADS), **wanted)
        for job in inquiry.jobs()
        if isinstance(job, DeepSpeed) and (wanted := job.logins_wanted())
    }


def _program(process: Process) -> str:
    """A file in the `bin` of the job's Python environment, if the command shows one."""
    activated = (words[1] for words in process.setup if words[1:] and words[1].endswith("/bin/activate"))
    paths = map(as_path, (*process.argv[:1], *activated))
    return next((path for path in paths if is_known(path) and path.startswith(("/", "~"))), "")


def _open(inquiry: JobCheck) -> Requests:
    names: dict[str, list[str | None]] = defaultdict(list)
    ports: dict[str, list[int]] = defaultdict(list)
    programs: dict[str, str] = {}
    for job in inquiry.jobs():
        own_ports = unique(endpoint.port for endpoint in job.endpoints.values())
        programs |= {process.host: _program(process) for process in job.members}
        for host in job.hosts:
            names[host] += [
                *job.names(host),
                *(item.environment.get("MASTER_ADDR") for item in job.scene.running(host).values()),
            ]
            ports[host] += own_ports[:8]
    return {
        host: _request(
            OPEN_PORTS,
            node=host,
            token=inquiry.token,
            names=unique(filter(None, names[host])),
            addresses=unique(item.ip for item in working_addresses(inquiry.scene.nodes[host].job.network)),
            ports=unique(filter(None, ports[host])),
            running=not inquiry.launch,
            program=program,
        )
        for host, program in programs.items()
    }


def _dials(job: Launcher) -> Iterator[tuple[str, ConnectRequest]]:
    """Every node tries the store's host on all its addresses, and its two neighbours in the job."""
    scene, hosts = job.scene, job.hosts
    store = job.store_host if job.endpoints else None
    for at, host in enumerate(hosts):
        yield from ((host, dial) for dial in job.further_dials(host))
        for peer in unique(filter(None, (store, hosts[at - 1], hosts[(at + 1) % len(hosts)]))):
            ports = scene.opened(peer).ports if peer != host else {}
            yield from (
                (host, ConnectRequest(peer, address, port))
                for address, port in ports.items()
                if scene.owners(address) == [peer]
            )
    opened = scene.opened(store or "")
    for process, endpoint in job.endpoints.items():
        # A running job's port is left alone, and so is one that someone else has.
        free = process.pid is None and str(endpoint.port) not in opened.taken
        resolved = scene.resolve(process.host, endpoint.address).addresses
        forwarded = [address for address in resolved if not scene.owners(address) and not leads_nowhere(address)]
        for address in (*opened.ports, *forwarded) if store and process.host != store else ():
            ports_there = filter(None, (free and endpoint.port, address not in forwarded and opened.spare_port))
            yield from ((process.host, ConnectRequest(str(store), address, port)) for port in ports_there)


def _all_dials(inquiry: JobCheck) -> dict[str, tuple[ConnectRequest, ...]]:
    dials = defaultdict(list)
    for job in inquiry.jobs():
        for host, dial in _dials(job):
            dials[host].append(dial)
    return {host: unique(own) for host, own in dials.items()}


def _timeout_s(inquiry: JobCheck, host: str) -> float:
    return inquiry.scene.nodes[host].settings.timeouts.path_s


def _start_dials(inquiry: JobCheck) -> Requests:
    return {
        host: _request(START_CONNECTS, token=inquiry.token, connections=dials, timeout_s=_timeout_s(inquiry, host))
        for host, dials in _all_dials(inquiry).items()
    }


def _collect_dials(inquiry: JobCheck) -> Requests:
    waits = {
        host: math.ceil(len(dials) / CONNECT_THREADS) * (3 * _timeout_s(inquiry, host) + 30)
        for host, dials in _all_dials(inquiry).items()
    }
    return {host: _request(COLLECT_CONNECTS, wait_s + 30, wait_s=wait_s) for host, wait_s in waits.items()}


_ROUNDS = (
    (READ_PROCESSES, "Read the job's processes", _read_processes),
    (READ_LAUNCHER_HOST, "Read DeepSpeed's files", _read_launching),
    (TRY_SSH, "Try ssh to DeepSpeed's hosts", _reach),
    (OPEN_PORTS, "Look up names, and try the job's ports", _open),
    (START_CONNECTS, "Start the job's connections", _start_dials),
    (COLLECT_CONNECTS, "Collect the connection results", _collect_dials),
)


def job_rounds(job_check: JobCheck) -> list[Round]:
    return [Round(operation.name, title, partial(plan, job_check)) for operation, title, plan in _ROUNDS]
