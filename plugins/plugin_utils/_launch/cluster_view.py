"""The live cluster from the point of view of one job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ...module_utils._model.launch import ConnectResult, JobFacts, OpenedPorts, RunningProcess, Socket
from ...module_utils._model.snapshot import Address, JobView, Lookup, Torch
from ...module_utils._observe.environment import is_nccl_variable
from .._cluster.accelerators import vendor_of
from .._cluster.observations import Observations
from .._cluster.topology import address_owners, build_topology
from .._common.addresses import ip, parse_ip_literal, subnet, working_addresses
from .process import Process
from .words import is_known

_NOT_OPENED = OpenedPorts({}, {}, {}, None, None)


def is_loopback_or_any(address: str) -> bool:
    """Return whether the address is loopback or the wildcard, neither of which can reach another host."""
    return ip(address).is_loopback or ip(address).is_unspecified


class ClusterView:
    """Queries over what the nodes and the controller reported about a job."""

    SIZE_EVIDENCE = "If the job is meant for a different set of nodes, run preflight on those."

    def __init__(self, observations: Observations, controller: JobFacts | None = None) -> None:
        self.observations = observations
        self.fabrics = build_topology(observations)
        self.nodes = {name: node for fabric in self.fabrics for name, node in fabric.nodes.items()}
        self._controller = controller
        self._owners = address_owners(self.nodes.values())

    def facts(self, host: str) -> JobFacts:
        """Return what the job's probes have reported from this host so far."""
        record = self.observations.records.get(host)
        return (record.job_facts if record else self._controller) or JobFacts()

    def opened_ports(self, host: str) -> OpenedPorts:
        """Return the host's name lookups and the ports that its probe listens on."""
        return self.facts(host).opened or _NOT_OPENED

    def user(self, host: str) -> str:
        launcher_host = self.facts(host).launcher_host
        return self.nodes[host].job.user if host in self.nodes else launcher_host.user if launcher_host else "you"

    def user_of(self, process: Process) -> str:
        """Return the user who runs the process. Root sees everyone's jobs, and must not be the one to restart them."""
        return self.running(process.host)[process.pid].user if process.pid else self.user(process.host)

    def owners(self, address: str) -> list[str]:
        """Return the nodes that have this address."""
        return self._owners.get(address, [])

    def interface_of(self, host: str, address: str) -> str:
        return next((item.label for item in self.nodes[host].job.network.addresses if item.ip == address), "")

    def is_local(self, host: str, address: str) -> bool:
        """Return whether a connection from `host` to `address` stays on that host."""
        return is_loopback_or_any(address) or host in self.owners(address)

    def resolve(self, host: str, name: str) -> Lookup:
        if address := parse_ip_literal(name):
            return Lookup((address,), None)
        return self.opened_ports(host).lookups.get(name, Lookup((), "not a name"))

    def networks(self, host: str) -> dict[str, Address]:
        """Return the node's addresses that other nodes could use, by network, rails first."""
        node = self.nodes[host]
        usable = [
            item for item in working_addresses(node.job.network, node.rail_addresses) if self.owners(item.ip) == [host]
        ]
        named = {**{rail: attachment.address for rail, attachment in node.rails.items()}, "management": node.management}
        first = {name: item for name, item in named.items() if item and item in usable}
        return first | {subnet(item): item for item in reversed(usable) if item not in first.values()}

    @cached_property
    def _tcp_connects(self) -> dict[tuple[str, int], dict[str, ConnectResult]]:
        results: dict[tuple[str, int], dict[str, ConnectResult]] = defaultdict(dict)
        for name in self.nodes:
            for item in self.facts(name).connections or ():
                if not item.request.rdma:
                    results[item.request.address, item.request.port][name] = item
        return results

    def connects_to(self, address: str, port: int | None = None) -> dict[str, ConnectResult]:
        """Return the TCP connection attempts to an address, by source host.

        The default port is the ephemeral one that the probe opened there.
        """
        port = port or next((self.opened_ports(owner).ports.get(address) for owner in self.owners(address)), None)
        return self._tcp_connects.get((address, port or 0), {})

    def unreachable_from(self, address: str, port: int | None = None) -> list[str]:
        """Return the hosts whose connection to this address failed."""
        return [caller for caller, item in self.connects_to(address, port).items() if item.failure]

    def working_network(self, hosts: Sequence[str]) -> dict[str, Address]:
        """Return each host's address on the first network that they all share and on which no connection failed."""
        networks = {host: self.networks(host) for host in hosts}
        for name in networks[hosts[0]]:
            found = {host: own[name] for host, own in networks.items() if name in own}
            if len(found) == len(networks) and not any(self.unreachable_from(item.ip) for item in found.values()):
                return found
        return {}

    def running(self, host: str) -> dict[int, RunningProcess]:
        """Return the launchers and ranks that run on the host, by process id."""
        processes = self.facts(host).processes
        return {item.pid: item for item in processes.running} if processes else {}

    def children(self, host: str, pid: int | None) -> list[RunningProcess]:
        """Return the launchers and ranks that this one has started, or with no id those that none has."""
        running = self.running(host)
        return [item for item in running.values() if (item.parent if item.parent in running else None) == pid]

    def family(self, host: str, pid: int) -> list[RunningProcess]:
        """Return a launcher or a rank, followed by all those that descend from it."""
        descendants = (item for child in self.children(host, pid) for item in self.family(host, child.pid))
        return [self.running(host)[pid], *descendants]

    def sockets(self, host: str) -> list[Socket]:
        return [item for running in self.running(host).values() for item in running.sockets]

    def is_listening(self, host: str, address: str, port: int) -> bool:
        processes = self.facts(host).processes
        listening = (*processes.listening, *self.sockets(host)) if processes else ()
        bound = (address, "::", "0.0.0.0")
        return any(item.state == "listening" and item.local_port == port and item.local in bound for item in listening)

    def environment(self, process: Process) -> dict[str, str]:
        """Return the known variables of a process.

        One that has not started also inherits the login's, whereas a running one has reported all of its own.
        """
        own = {name: value for name, value in process.environment.items() if is_known(value)}
        login = self.nodes[process.host].job.environment if process.pid is None and process.host in self.nodes else {}
        unset = {name for argv in process.setup if argv[0] == "unset" for name in argv[1:]}
        kept = {name: value for name, value in login.items() if name not in unset} if all(map(is_known, unset)) else {}
        return kept | own

    def job_view(self, host: str, environment: Mapping[str, str]) -> JobView:
        """Return the node as a process with this environment would see it."""
        job = self.nodes[host].job
        version = self.opened_ports(host).torch_version
        software = replace(job.software, torch=Torch("", version)) if version else job.software
        variables = {name: value for name, value in environment.items() if is_nccl_variable(name)}
        return replace(job, environment=variables, software=software)

    def torch(self, host: str) -> Torch | None:
        return self.job_view(host, {}).software.torch

    def why_no_gpu(self, process: Process) -> str:
        """Return a clause on why the process sees no GPU."""
        node = self.nodes[process.host]
        hiding = " with ".join(vendor_of(node).visibility_settings(process.environment)) or "its environment"
        return node.job.software.gpu_error or f"{hiding} hides them"

    def gpu_count(self, host: str, environment: Mapping[str, str]) -> int:
        """Return how many GPUs a process with this environment would see."""
        node = self.nodes[host]
        count, vendor = node.job.software.gpus_visible, vendor_of(node)
        if vendor.visibility_settings(node.job.environment):
            count = max(count, len(node.host.gpus.with_driver))
        # A script's values may be known only when it runs, so the entries are counted and not checked.
        for name in vendor.visibility_settings(environment):
            count = min(count, len([item for item in environment[name].split(",") if item.strip() not in ("", "-1")]))
        return count
