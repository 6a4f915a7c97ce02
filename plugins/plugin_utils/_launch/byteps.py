"""BytePS: one scheduler, its servers and its workers, which find each other by the DMLC_ variables."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from ...module_utils._model.launch import Dial
from ...module_utils._model.snapshot import Address
from .._diagnose.finding import Fault, Finding, Step, listing
from .._diagnose.resources import size
from . import byteps_paths
from .launcher import LAUNCHER_CONFIG, PORT, RANK_LAYOUT, RELAUNCH, Endpoint, Launcher
from .limits import too_little
from .master import PORT_IN_USE
from .process import Process

_ROLES = ("scheduler", "server", "worker")
_TRANSPORTS = {
    "": "TCP",
    "0": "TCP",
    "zmq": "TCP",
    "1": "RDMA",
    "ibverbs": "RDMA",
    "ucx": "UCX",
    "fabric": "libfabric",
    "multivan": "multivan",
}
_DEPTHS = {"BYTEPS_RDMA_START_DEPTH": 128, "BYTEPS_RDMA_RX_DEPTH": 2048}
_COUNTS = {"DMLC_NUM_WORKER": "worker", "DMLC_NUM_SERVER": "server"}
_PORT = 9000


class BytePs(Launcher):
    NAME = "BytePS"
    USES_TORCH = False
    JUDGED = {
        **dict.fromkeys((*_COUNTS, *_DEPTHS, "DMLC_WORKER_ID"), r"\d{1,9}"),
        **dict.fromkeys(("DMLC_PS_ROOT_PORT", "DMLC_PORT"), PORT),
        **dict.fromkeys(
            ("DMLC_ROLE", "DMLC_PS_ROOT_URI", "DMLC_ENABLE_RDMA", "DMLC_INTERFACE", "DMLC_NODE_HOST"), ".*"
        ),
    }

    def role(self, process: Process) -> str:
        return self.members[process].get("DMLC_ROLE", "").strip().lower()

    @cached_property
    def by_role(self) -> dict[str, list[Process]]:
        return {role: [process for process in self.processes if self.role(process) == role] for role in _ROLES}

    @cached_property
    def transport(self) -> str:
        """RDMA if any process asks for it."""
        asked = [_TRANSPORTS.get(variables.get("DMLC_ENABLE_RDMA", ""), "RDMA") for variables in self.members.values()]
        return "RDMA" if "RDMA" in asked else Counter(asked).most_common(1)[0][0]

    @cached_property
    def endpoints(self) -> dict[Process, Endpoint]:
        given = {
            process: Endpoint(variables["DMLC_PS_ROOT_URI"], int(variables["DMLC_PS_ROOT_PORT"]))
            for process, variables in self.members.items()
            if variables.keys() >= {"DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"}
        }
        return given if self.by_role["scheduler"] else {}

    @property
    def store_host(self) -> str:
        return self.by_role["scheduler"][0].host

    @property
    def store_addresses(self) -> list[Address]:
        return byteps_paths.usable_addresses(self, self.store_host)

    @property
    def meets_over_tcp(self) -> bool:
        return self.transport != "RDMA"

    def set_endpoint(self, endpoint: Endpoint) -> None:
        for process in self.processes:
            self.set_variable(process, "DMLC_PS_ROOT_URI", endpoint.address)
            self.set_variable(process, "DMLC_PS_ROOT_PORT", endpoint.port)

    def further_dials(self, host: str) -> list[Dial]:
        return byteps_paths.dials(self, host)

    def correct(
        self, process: Process, name: str, value: object, summary: str, fault: Fault = LAUNCHER_CONFIG
    ) -> Finding:
        self.set_variable(process, name, value)
        return Finding(
            fault,
            (process.host,),
            f"For the {self.role(process) or 'process'} on {process.host}, {summary}.",
            (RELAUNCH,),
        )

    def _roles(self) -> Iterator[Finding]:
        for process, variables in self.members.items():
            if self.role(process) not in _ROLES:
                given = f"DMLC_ROLE={variables['DMLC_ROLE']}" if "DMLC_ROLE" in variables else "no DMLC_ROLE"
                summary = f"On {process.host}, a process has {given}."
                yield Finding(
                    LAUNCHER_CONFIG, (process.host,), summary, (Step("Set it to scheduler, server or worker."),)
                )
            elif variables["DMLC_ROLE"] not in _ROLES:
                yield self.correct(
                    process,
                    "DMLC_ROLE",
                    self.role(process),
                    f"DMLC_ROLE is {variables['DMLC_ROLE']!r}, and must be in lower case",
                )
        for role, processes in self.by_role.items():
            if not processes or (role == "scheduler" and processes[1:]):
                hosts = tuple(process.host for process in processes) or self.hosts[:1]
                step = Step(
                    f"Start {'exactly' if role == 'scheduler' else 'at least'} one process with DMLC_ROLE={role}."
                )
                summary = f"The job has {len(processes)} {role}s, so the others wait for ever."
                yield Finding(LAUNCHER_CONFIG, hosts, summary, (step,))

    def _variables(self) -> Iterator[Finding]:
        own = byteps_paths.usable_addresses(self, self.store_host) if self.by_role["scheduler"] else []
        root = next(iter(self.endpoints.values()), Endpoint(own[0].ip if own else "", _PORT))
        for process, variables in self.members.items():
            for name, value in (("DMLC_PS_ROOT_URI", root.address), ("DMLC_PS_ROOT_PORT", root.port)):
                if name not in variables and root.address:
                    value = self.corrected[process].added.get(name, value)
                    yield self.correct(
                        process, name, value, f"{name} is not set, and bpslaunch then exits with status 0"
                    )
            for name, role in _COUNTS.items():
                if (count := len(self.by_role[role])) and int(variables.get(name, -1)) != count:
                    summary = f"{name} is {variables.get(name, 'not set')}, and the job has {count}"
                    yield self.correct(
                        process, name, count, summary, RANK_LAYOUT if name in variables else LAUNCHER_CONFIG
                    )
            asked = variables.get("DMLC_ENABLE_RDMA", "")
            if _TRANSPORTS.get(asked) != self.transport:
                right = (
                    "ibverbs"
                    if self.transport == "RDMA"
                    else next(key for key, name in _TRANSPORTS.items() if key and name == self.transport)
                )
                summary = f"DMLC_ENABLE_RDMA is {asked or 'not set'}, and {self.transport} needs {right}"
                yield self.correct(process, "DMLC_ENABLE_RDMA", right, summary)

    def _numbers(self) -> Iterator[Finding]:
        given = {process: self.members[process].get("DMLC_WORKER_ID", "") for process in self.by_role["worker"]}
        for number, process in enumerate(sorted(given, key=lambda process: int(given[process] or len(given)))):
            if given[process] != str(number):
                summary = f"DMLC_WORKER_ID is {given[process] or 'not set'}, and must be {number}"
                yield self.correct(process, "DMLC_WORKER_ID", number, summary, RANK_LAYOUT)
        ports = defaultdict(list)
        for process in sorted(self.processes, key=lambda process: self.role(process) != "scheduler"):
            name = "DMLC_PS_ROOT_PORT" if self.role(process) == "scheduler" else "DMLC_PORT"
            ports[process.host, self.members[process].get(name)].append(process)
        for (_host, port), processes in ports.items():
            for process in processes[1:] if port else ():
                summary = f"DMLC_PORT is {port}, which the {self.role(processes[0])} there has; unset, it finds its own"
                yield self.correct(process, "DMLC_PORT", None, summary, PORT_IN_USE)

    def _locked_memory(self) -> Iterator[Finding]:
        """A lower bound: each buffer pins a page, and each peer takes an endpoint for each direction."""
        servers, workers = len(self.by_role["server"]), len(self.by_role["worker"])
        peers = {"worker": servers + 2, "server": workers + 2, "scheduler": workers + servers + 1}
        for process, variables in self.members.items():
            start, receive = (int(variables.get(name, default)) for name, default in _DEPTHS.items())
            endpoints = 2 * peers.get(self.role(process), 0)
            needed = endpoints * (start + 2 * receive) * self.scene.opened(process.host).page_bytes
            why = (
                f"the {self.role(process)}'s {endpoints} endpoints pin {size(needed)} before any tensor, "
                f"with {listing([f'{name}={depth}' for name, depth in zip(_DEPTHS, (start, receive), strict=True)])}"
            )
            yield from too_little(self, process, needed, why)

    def findings(self) -> Iterator[Finding]:
        yield from self._roles()
        yield from byteps_paths.rules(self)
        yield from self._variables()
        yield from self._numbers()
        if self.transport == "RDMA":
            yield from self._locked_memory()
        elif self.transport != "TCP":
            self.gaps.append(f"connections over {self.transport} are not checked")
