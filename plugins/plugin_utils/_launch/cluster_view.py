"""The live cluster as one job would meet it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ...module_utils._model.launch import ConnectResult, JobFacts, OpenedPorts, RunningProcess, Socket
from ...module_utils._model.snapshot import Address, JobView, Lookup, Torch
from ...module_utils._observe.environment import is_nccl_variable
from .._cluster.observations import Observations
from .._cluster.topology import build_topology
from .._common.addresses import ip, literal, subnet, working_addresses
from .process import Process
from .words import is_known

_NOT_OPENED = OpenedPorts({}, {}, {}, None, None)


def leads_nowhere(address: str) -> bool:
    return ip(address).is_loopback or ip(address).is_unspecified


class ClusterView:
    def __init__(self, observations: Observations, controller: JobFacts | None = None) -> None:
        self.observations = observations
        self.nodes = {name: node for fabric in build_topology(observations) for name, node in fabric.nodes.items()}
        self._controller = controller

    def answers(self, host: str) -> JobFacts:
        record = self.observations.records.get(host)
        return (record.answers if record else self._controller) or JobFacts()

    def opened(self, host: str) -> OpenedPorts:
        return self.answers(host).opened or _NOT_OPENED

    def user(self, host: str) -> str:
        launching = self.answers(host).launching
        return self.nodes[host].job.user if host in self.nodes else launching.user if launching else "you"

    def user_of(self, process: Process) -> str:
        """Root sees everyone's jobs, and must not be the one to start them again."""
        return self.running(process.host)[process.pid].user if process.pid else self.user(process.host)

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        owners = defaultdict(list)
        for name, node in self.nodes.items():
            for address in {item.ip for item in node.job.network.addresses}:
                owners[address].append(name)
        return owners

    def owners(self, address: str) -> list[str]:
        return self._owners.get(address, [])

    def interface_with(self, host: str, address: str) -> str:
        return next((item.label for item in self.nodes[host].job.network.addresses if item.ip == address), "")

    def resolve(self, host: str, name: str) -> Lookup:
        address = literal(name)
        return Lookup((address,), None) if address else self.opened(host).lookups.get(name, Lookup((), "not a name"))

    def networks(self, host: str) -> dict[str, Address]:
        """The node's own addresses that others might use, by network, the rails first."""
        node = self.nodes[host]
        usable = [item for item in working_addresses(node.job.network) if self.owners(item.ip) == [host]]
        named = {**{rail: place.address for rail, place in node.rails.items()}, "management": node.management}
        first = {name: item for name, item in named.items() if item and item in usable}
        return first | {subnet(item): item for item in reversed(usable) if item not in first.values()}

    @cached_property
    def _dialled(self) -> dict[tuple[str, int, bool], dict[str, ConnectResult]]:
        dialled: dict[tuple[str, int, bool], dict[str, ConnectResult]] = defaultdict(dict)
        for name in self.nodes:
            for item in self.answers(name).dialled or ():
                dialled[item.dial.address, item.dial.port, item.dial.rdma][name] = item
        return dialled

    def dials_to(self, address: str, port: int | None = None) -> dict[str, ConnectResult]:
        """The TCP connections that were tried, by caller. With no port, to an ephemeral one."""
        port = port or next((self.opened(owner).ports.get(address) for owner in self.owners(address)), None)
        return self._dialled.get((address, port or 0, False), {})

    def cannot_reach(self, address: str, port: int | None = None) -> list[str]:
        return [caller for caller, item in self.dials_to(address, port).items() if item.failure]

    def working_network(self, hosts: Sequence[str]) -> dict[str, Address]:
        """Each node's address on the first network that they all have and that no connection failed on."""
        networks = {host: self.networks(host) for host in hosts}
        for name in networks[hosts[0]]:
            found = {host: own[name] for host, own in networks.items() if name in own}
            if len(found) == len(networks) and not any(self.cannot_reach(item.ip) for item in found.values()):
                return found
        return {}

    def running(self, host: str) -> dict[int, RunningProcess]:
        """The launchers and ranks there, by process id."""
        processes = self.answers(host).processes
        return {item.pid: item for item in processes.running} if processes else {}

    def sockets(self, host: str) -> list[Socket]:
        return [item for running in self.running(host).values() for item in running.sockets]

    def listens(self, host: str, address: str, port: int) -> bool:
        processes = self.answers(host).processes
        listening = (*processes.listening, *self.sockets(host)) if processes else ()
        places = (address, "::", "0.0.0.0")
        return any(item.state == "listening" and item.local_port == port and item.local in places for item in listening)

    def environment(self, process: Process) -> dict[str, str]:
        """The variables that steer the libraries. A process that runs has shown all of its own."""
        own = {name: value for name, value in process.environment.items() if is_known(value)}
        login = self.nodes[process.host].job.environment if process.pid is None and process.host in self.nodes else {}
        return login | own

    def view(self, host: str, environment: Mapping[str, str]) -> JobView:
        job = self.nodes[host].job
        version = self.opened(host).torch_version
        software = replace(job.software, torch=Torch("", version)) if version else job.software
        return replace(
            job,
            environment={name: environment[name] for name in filter(is_nccl_variable, environment)},
            software=software,
        )

    def gpus(self, host: str, environment: Mapping[str, str]) -> int:
        node = self.nodes[host]
        count, chosen = node.job.software.gpus_visible, environment.get("CUDA_VISIBLE_DEVICES")
        if "CUDA_VISIBLE_DEVICES" in node.job.environment:
            count = max(count, len(node.host.gpus.with_driver))
        if chosen is None:
            return count
        return min(count, len([item for item in chosen.split(",") if item.strip() not in ("", "-1")]))
