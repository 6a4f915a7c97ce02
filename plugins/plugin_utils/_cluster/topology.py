"""Observations arranged as fabrics, rails and each node's attachment to them."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from ...module_utils._model.gpu_health import GpuHealth
from ...module_utils._model.snapshot import Address, HostView, Interface, JobView, Port, Slurm, Snapshot, Software
from ...module_utils._model.switches import SwitchPort
from ...module_utils._model.traffic import PathProblem, PathRequest, VerbsEndpoint
from .._common.addresses import management_address, node_local_kind, within
from .._common.text import grouped, unique
from .._config.cabling_plan import PlannedCable
from .._config.rails import Rail
from .._config.settings import Settings
from .._config.transports import EFA, INFINIBAND, ROCE, TCP, TRANSPORTS, Transport, transport_of
from . import gloo, pod_snapshot
from .discovery import Discovery, discover, has_rdma
from .efa import discover_bootstrap_rail, has_efa
from .link_local import without_foreign_link_local
from .nccl import Nccl
from .observations import NodeRecord, Observations
from .switches import Switches

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner", bound="Fabric | Node")

# Most nodes' ends are equal, and one object is stored once in a record, however many paths have it.
_verbs_end = cache(VerbsEndpoint)


@dataclass(frozen=True)
class Attachment:
    """What a node has on a rail. Any part may be missing."""

    rail: Rail
    interface: Interface | None
    address: Address | None
    port: Port | None
    rivals: tuple[str, ...] = ()
    """Other interfaces that match the rail's description equally well."""
    switch: SwitchPort | None = None
    """The switch port that was observed, or else planned. No two observed switches have the same name here."""
    observed: SwitchPort | None = None
    """The switch port as LLDP or the InfiniBand subnet gave it."""
    planned: tuple[PlannedCable, ...] = ()
    """The cables that `fabric_topology` has for this very rail."""

    @property
    def on_infiniband(self) -> bool:
        return self.port is not None and transport_of(self.port) is INFINIBAND


@dataclass(frozen=True, eq=False)
class Node:
    """A node that is still in the run, with its snapshot and its attachment to each rail.

    Its cached properties last for all rounds, so none may depend on the results in `record`.
    """

    name: str
    record: NodeRecord
    job: JobView
    host: HostView
    management: Address | None
    rails: dict[str, Attachment]
    host_login: JobView | None = None
    """The view of the login on the host, if the job runs in a container."""
    isolated: bool = False
    """Its container lacks the rails. `job` then has the node's network and names, so that the rest can be checked."""
    withheld: tuple[Port, ...] = ()
    """The ports off the rails that a pod sees and cannot open. `job` lacks them, as libibverbs does."""

    @property
    def on_host(self) -> JobView:
        """The view of the job's login or step, outside any container."""
        return self.host_login or self.job

    @property
    def in_container(self) -> bool:
        return bool(self.host_login or self.record.pod)

    @property
    def own_network(self) -> bool:
        """Whether the probe runs in a pod whose interfaces, addresses and routes are not the node's."""
        return bool(self.record.pod and not self.record.pod.host_network)

    @property
    def rdma_tools_view(self) -> JobView:
        """The view whose RDMA tools can replace the job's: the host's, if the container has the same addresses."""
        if self.host_login and self.host_login.network.addresses == self.job.network.addresses:
            return self.host_login
        return self.job

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def slurm(self) -> Slurm | None:
        return self.record.snapshot.slurm if self.record.snapshot else None

    @property
    def path_problems(self) -> tuple[PathProblem, ...]:
        return self.record.path_results.problems if self.record.path_results else ()

    @property
    def gpu_readings(self) -> list[GpuHealth]:
        """The GPUs' health as it was at the start, and as it was after the load if there was any."""
        return [health for health in (self.host.gpu_health, self.record.gpu_health) if health]

    @property
    def rail_addresses(self) -> list[Address]:
        return [attachment.address for attachment in self.rails.values() if attachment.address]

    @property
    def rail_ports(self) -> dict[str, Port]:
        """The RDMA port on each rail that has one."""
        return {rail: attachment.port for rail, attachment in self.rails.items() if attachment.port}

    @cached_property
    def nccl(self) -> Nccl:
        return Nccl.of(self.job)

    @cached_property
    def bootstrap(self) -> tuple[Address, ...]:
        return tuple(self.nccl.bootstrap(self.job))

    @cached_property
    def side_addresses(self) -> tuple[str, ...]:
        """Addresses for setting up queue pairs if the rail has no working IP: NCCL's bootstrap, then management."""
        return tuple(item.ip for item in (*self.bootstrap, self.management) if item and not node_local_kind(item))

    @cached_property
    def verbs_ends(self) -> dict[str, VerbsEndpoint]:
        """The verbs endpoint on each rail that has an RDMA port."""
        return {rail: self._verbs_end(port) for rail, port in self.rail_ports.items()}

    def _verbs_end(self, port: Port) -> VerbsEndpoint:
        nccl, qos = self.nccl, self.host.qos.get(str(port))
        # The driver forces its class only on connected queue pairs, so the loss check's datagrams must ask for it.
        forced = qos.forced_traffic_class if qos else None
        return _verbs_end(
            port.device,
            port.number,
            nccl.gid_index(port),
            pkey_index=max(nccl.pkey_index(port) or 0, 0) & 0xFFFF,
            service_level=max(nccl.integer("NCCL_IB_SL", 0), 0) & 0xF,
            traffic_class=max(nccl.integer("NCCL_IB_TC", 0) if forced is None else forced, 0) & 0xFF,
        )

    @cached_property
    def advertised_off_rails(self) -> dict[str, str]:
        """The addresses off the rails that NCCL or Gloo would advertise, with the library for each."""
        chosen = {gloo.advertised_address(self.job): "Gloo"} | {item.ip: "NCCL" for item in self.bootstrap}
        on_rails = self.rail_addresses
        addresses = (item for item in self.job.network.addresses if item not in on_rails and not node_local_kind(item))
        return {item.ip: chosen[item.ip] for item in addresses if item.ip in chosen}

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Storage for values that other modules derive from the node's snapshot, settings and rails."""
        return {}

    def wants(self, check: str) -> bool:
        return check not in self.settings.skip_checks

    def with_results(self, record: NodeRecord) -> Node:
        """Return the node with a later record that has the same snapshot and settings."""
        node = copy.copy(self)
        object.__setattr__(node, "record", record)
        return node


def address_owners(nodes: Iterable[Node]) -> dict[str, list[str]]:
    """Return the names of the nodes that have each address."""
    addresses = unique((item.ip, node.name) for node in nodes for item in node.job.network.addresses)
    return dict(grouped(addresses))


@dataclass(frozen=True, eq=False)
class Fabric:
    """A set of nodes that share rails, and are tested together."""

    name: str
    transport: Transport
    rails: tuple[Rail, ...]
    nodes: dict[str, Node]
    """Those that are still in the run."""
    lost: dict[str, NodeRecord]
    """Those that have dropped out."""
    alone: bool
    """The inventory has no second node for this fabric."""
    discovery: Discovery | None
    switches: Switches

    @cached_property
    def rdma(self) -> bool:
        return self.transport.rdma

    @property
    def hardware_rdma(self) -> bool:
        """Whether RDMA traffic bypasses the kernel."""
        return self.transport.offloaded

    @cached_property
    def has_ports(self) -> bool:
        return any(node.job.rdma.ports for node in self.nodes.values())

    @cached_property
    def gpu_software(self) -> list[Software]:
        """The job's software on each node that has GPUs."""
        return [node.job.software for node in self.nodes.values() if node.job.software.gpus_visible]

    @cached_property
    def nccl_tool(self) -> Literal["libnccl", "torch"]:
        """What runs Railyard's own NCCL ranks. A group's ranks cannot mix, so torch is used only if all have it."""
        return "libnccl" if any(item.libnccl and not item.has_cuda_torch for item in self.gpu_software) else "torch"

    @cached_property
    def gpus_have_torch(self) -> bool:
        return any(item.torch for item in self.gpu_software)

    @cached_property
    def gpus_have_cuda_torch(self) -> bool:
        return any(item.has_cuda_torch for item in self.gpu_software)

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Storage for values that other modules derive from this fabric."""
        return {}

    @cached_property
    def owners(self) -> dict[str, list[str]]:
        """The nodes that have each address."""
        return address_owners(self.nodes.values())

    def probed_paths(self) -> Iterator[tuple[Node, PathRequest, PathProblem | None]]:
        """Yield each path that has a result, with its sender and its problem, unless the peer has dropped out."""
        for node in self.nodes.values():
            problems = {(problem.rail, problem.peer): problem for problem in node.path_problems}
            for path in node.record.paths if node.record.path_results else ():
                if path.peer not in self.lost:
                    yield node, path, problems.get((path.rail, path.peer))

    @cached_property
    def rail_interfaces(self) -> set[tuple[str, str]]:
        """Each rail with each name that its interface has on some node."""
        attachments = (attachment for node in self.nodes.values() for attachment in node.rails.values())
        return {(attachment.rail.name, attachment.interface.name) for attachment in attachments if attachment.interface}

    @cached_property
    def measures_from_host(self) -> bool:
        """Whether the host's agent runs the bandwidth tests.

        One agent on each node runs all of them, so that they wait for each other.
        """
        return self.rdma and any(
            node.rdma_tools_view.rdma.perftest > node.job.rdma.perftest for node in self.nodes.values()
        )

    @cached_property
    def rail_ambiguity(self) -> str | None:
        """Why the rails are not known well enough to test or configure all of them."""
        if not self.rails and self.discovery:
            return f"{self.discovery.doubt}; set fabric_networks"
        if self.discovery and self.discovery.skipped:
            return f"{', '.join(self.discovery.skipped)} may be on a rail too; set fabric_networks"
        for node in self.nodes.values():
            for attachment in node.rails.values():
                if attachment.interface and attachment.rivals:
                    return (
                        f"on {node.name}, {attachment.rail.name} matches {attachment.interface.name} and "
                        f"{', '.join(attachment.rivals)}; "
                        "give fabric_networks an entry for each, as {name, cidrs, devices}"
                    )
        return None


def _cached(function: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
    @wraps(function)
    def cached(owner: Owner, /, *arguments: P.args, **options: P.kwargs) -> T:
        if (key := (function, arguments, *options.items())) not in owner.cache:
            owner.cache[key] = function(owner, *arguments, **options)
        result: T = owner.cache[key]
        return result

    return cached


def per_fabric(function: Callable[Concatenate[Fabric, P], T]) -> Callable[Concatenate[Fabric, P], T]:
    """Cache a function's results for as long as its fabric lives, which is one round. Callers must not change them."""
    return _cached(function)


def per_snapshot(function: Callable[Concatenate[Node, P], T]) -> Callable[Concatenate[Node, P], T]:
    """Cache a function's results for all rounds. It must not read the results in the node's record."""
    return _cached(function)


def _names_of(port: Port, in_pod: bool) -> set[str]:
    """Return the names by which a rail may list a port. A pod's virtual function stands for its physical one."""
    parent = [port.physical_function, f"{port.physical_function}:{port.number}"] if in_pod else []
    return {port.device, str(port), *port.interfaces, *parent}


def _in_pod_network(rail: Rail, job: JobView) -> Rail:
    """Return an InfiniBand rail without its subnets if the pod has no address in them, since NCCL needs none."""
    names = {name for port in job.rdma.ports if transport_of(port) is INFINIBAND for name in _names_of(port, True)}
    has_address = any(within(item.ip, rail.cidrs) for item in job.network.addresses)
    return rail if has_address or names.isdisjoint(rail.devices) else replace(rail, cidrs=())


def _attach(rail: Rail, job: JobView, addresses: list[Address], in_pod: bool) -> Attachment:
    ports = list(job.rdma.ports)
    names = [name for name in rail.devices if name in job.network.interfaces]
    if rail.devices:
        ports = [port for port in ports if _names_of(port, in_pod) & set(rail.devices)]
        ports.sort(key=lambda port: port.state != "ACTIVE")
        if in_pod:
            ports.sort(key=lambda port: pod_snapshot.preference(job, port))
        names = names or [name for port in ports for name in port.interfaces if name in job.network.interfaces]
        # A partition's address is on a child of the IPoIB interface.
        ipoib = [name for port in ports if port.link_layer == "InfiniBand" and rail.cidrs for name in port.interfaces]
        children = [name for name in ipoib if name.rpartition(".")[0] in names]
        addresses = [item for item in addresses if item.interface in names + children]
    if rail.cidrs:
        addresses = without_foreign_link_local([item for item in addresses if within(item.ip, rail.cidrs)], job)
    else:
        addresses = [item for item in addresses if not node_local_kind(item)]
    names = list(dict.fromkeys(item.interface for item in addresses)) or names[:1]
    if not names:
        return Attachment(rail, None, None, ports[0] if rail.devices and ports else None)
    port = next((port for port in ports if names[0] in port.interfaces), None)
    return Attachment(rail, job.network.interfaces[names[0]], next(iter(addresses), None), port, tuple(names[1:]))


def _with_switch(attachment: Attachment, record: NodeRecord, switches: Switches, only_rail: bool) -> Attachment:
    """Add the switch port that the node observed, and those that `fabric_topology` has for the rail."""
    heard, plan = record.snapshot.host.switch_ports if record.snapshot else {}, record.settings.cabling_plan or ()
    if not heard and not plan:
        return attachment
    port, interface = attachment.port, attachment.interface
    names = [interface.name, interface.vlan_parent or ""] if interface else []
    names += [str(port), port.device, *port.interfaces] if port else []
    observed = next((heard[name] for name in names if name in heard and switches.is_switch(heard[name])), None)
    names += [attachment.rail.name, *attachment.rail.devices]
    # A plan may name the members of a bond, which have the same cables as the bond.
    names += [name for name, cable in heard.items() if cable in observed.cables] if observed and plan else []
    spellings = {name.lower() for name in names if name}
    planned = tuple(cable for cable in plan if cable.rail.lower() in spellings)
    if observed:
        return replace(attachment, switch=switches.labelled(observed), observed=observed, planned=planned)
    likely = planned or [cable if only_rail else replace(cable, port="") for cable in plan if not cable.rail]
    switch = SwitchPort.joined(map(switches.planned, likely)) if likely else None
    return replace(attachment, switch=switch, planned=planned)


def _attachments(
    rails: tuple[Rail, ...], job: JobView, record: NodeRecord, switches: Switches
) -> dict[str, Attachment]:
    addresses = [item for item in job.network.addresses if not job.network.interfaces[item.interface].loopback]
    if record.pod and not record.pod.host_network:
        rails = tuple(_in_pod_network(rail, job) for rail in rails)
    attached = (_attach(rail, job, addresses, bool(record.pod)) for rail in rails)
    return {item.rail.name: _with_switch(item, record, switches, len(rails) == 1) for item in attached}


def _transport(nodes: list[Node]) -> Transport:
    """Detect the transport from the rails' ports. Without those, any RDMA NIC rules out tcp."""
    on_rails = [transport_of(port) for node in nodes for port in node.rail_ports.values()]
    anywhere = [transport_of(port) for node in nodes for port in (*node.job.rdma.ports, *node.withheld)]
    on_bus = [INFINIBAND if item.infiniband else ROCE for node in nodes for item in node.job.rdma.adapters]
    hidden = [ROCE for node in nodes if node.record.pod and pod_snapshot.hides_devices(node.record.pod, node.job)]
    return Counter(kinds).most_common(1)[0][0] if (kinds := on_rails or anywhere or on_bus or hidden) else TCP


def _node(
    record: NodeRecord, snapshot: Snapshot, rails: tuple[Rail, ...], management: Address | None, switches: Switches
) -> Node:
    job, host_login = snapshot.job, snapshot.host_login
    attachments = _attachments(rails, job, record, switches)
    if record.pod:
        on_rails = [item.port for item in attachments.values()]
        withheld = tuple(
            port for port in job.rdma.ports if pod_snapshot.is_withheld(job, port) and port not in on_rails
        )
        job = pod_snapshot.with_ports(job, (port for port in job.rdma.ports if port not in withheld))
        return Node(record.name, record, job, snapshot.host, management, attachments, withheld=withheld)
    if host_login:
        on_host = _attachments(rails, host_login, record, switches)
        needed = [name for name, attachment in on_host.items() if attachment.address]
        by_management = not needed and management and management not in job.network.addresses
        # Rootless Podman's pasta gives the container's own network the node's address.
        copied = job.network_namespace != host_login.network_namespace and management in job.network.addresses
        if by_management or copied or any(not attachments[name].address for name in needed):
            rdma = replace(job.rdma, ports=host_login.rdma.ports)
            # NCCL's own choice of interface was made in the wrong network too.
            software = replace(job.software, libnccl=None)
            job = replace(job, network=host_login.network, names=host_login.names, rdma=rdma, software=software)
            return Node(record.name, record, job, snapshot.host, management, on_host, host_login, isolated=True)
    return Node(record.name, record, job, snapshot.host, management, attachments, host_login)


def _discover(
    records: list[NodeRecord],
    snapshots: dict[str, Snapshot],
    management: dict[str, Address | None],
    transport: Transport | None,
) -> Discovery:
    pods = {record.name: record.pod for record in records if record.pod and record.snapshot}
    in_pod_network = {name for name, pod in pods.items() if not pod.host_network}
    if transport is EFA and in_pod_network:
        return pod_snapshot.pod_network_rail(management)
    if transport is EFA:
        return discover_bootstrap_rail(snapshots, management)
    rdma = has_rdma(snapshots.values(), transport)
    all_in_pods = 0 < len(pods) == len(snapshots)
    if all_in_pods and (found := pod_snapshot.attached_rails(pods, snapshots, management, rdma)):
        return found
    snapshots = snapshots | {name: pod_snapshot.with_possible_rails(pod, snapshots[name]) for name, pod in pods.items()}
    nccl = {record.name: Nccl.of(record.snapshot.job) for record in records if record.snapshot}
    return discover(snapshots, nccl, management, transport, in_pod_network)


def _fabric(name: str, records: list[NodeRecord], alone: bool) -> Fabric:
    views = {
        record.name: pod_snapshot.seen_from(record.pod, record.snapshot) if record.pod else record.snapshot
        for record in records
        if record.snapshot
    }
    # The rails are the node's, whatever a container shows of them.
    snapshots = {node: replace(seen, job=seen.host_login or seen.job) for node, seen in views.items()}
    management = {
        record.name: management_address(snapshots[record.name], record.settings.connection_address)
        for record in records
        if record.snapshot
    }
    transport, rails, discovery = TRANSPORTS.get(records[0].settings.transport), records[0].settings.rails, None
    transport = transport or (EFA if has_efa(snapshots.values()) else None)
    if not rails:
        discovery = _discover(records, snapshots, management, transport)
        rails = discovery.rails
    switches = Switches(snapshots.values())
    nodes = [
        _node(record, views[record.name], record.settings.rails or rails, management[record.name], switches)
        for record in records
        if record.snapshot and not record.problem
    ]
    for node in nodes if transport is EFA else ():
        # The bootstrap needs no RDMA port, and only one interface however many an instance has in its subnet.
        node.rails.update({rail: replace(item, port=None, rivals=()) for rail, item in node.rails.items()})
    return Fabric(
        name=name,
        transport=transport or _transport(nodes),
        rails=rails,
        nodes={node.name: node for node in nodes},
        lost={record.name: record for record in records if record.problem},
        alone=alone,
        discovery=discovery,
        switches=switches,
    )


def _with_results(earlier: Fabric | None, records: list[NodeRecord], alone: bool) -> Fabric | None:
    """Return the earlier fabric with these records, if they differ from its own only in their results."""
    if not earlier or earlier.alone != alone or len(records) != len(earlier.nodes) + len(earlier.lost):
        return None
    present = [record for record in records if not record.problem]
    if [record.name for record in present] != list(earlier.nodes):
        return None
    for record, node in zip(present, earlier.nodes.values(), strict=True):
        if record.snapshot is not node.record.snapshot or record.settings is not node.settings:
            return None
    if any(earlier.lost.get(record.name) is not record for record in records if record.problem):
        return None
    return replace(earlier, nodes={record.name: earlier.nodes[record.name].with_results(record) for record in present})


_latest: dict[str, Fabric] = {}
"""The fabrics that were built last. Finding the rails is most of a round's planning, and no result changes them."""


def build_topology(observations: Observations) -> list[Fabric]:
    """Group the nodes into fabrics, and attach each to its rails."""
    members = grouped((record.settings.fabric, record) for record in observations.records.values())
    whole = not (observations.left_out or observations.nodes_missing)
    fabrics = []
    for name, records in members.items():
        alone = len(records) == 1 and whole
        fabrics.append(_with_results(_latest.get(name), records, alone) or _fabric(name, records, alone))
    _latest.clear()
    # A copy has none of the cached values, which would otherwise stay in memory.
    _latest.update({fabric.name: replace(fabric) for fabric in fabrics})
    return fabrics
