"""Derive from a saved validation what each node must still have."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...module_utils._model.link_rate import wire_gbps
from ...module_utils._model.reference import (
    KnownGpus,
    KnownInterface,
    KnownPort,
    KnownRail,
    NodeReference,
    short_name,
)
from ...module_utils._model.snapshot import Address, Port, Route
from .._cluster.efa import efa_ports
from .._cluster.nccl import gid_address
from .._cluster.observations import NodeRecord
from .._cluster.routing import sharing_subnet
from .._cluster.saved import load
from .._cluster.topology import Attachment, Fabric, Node, build_topology
from .._common.addresses import network, subnet
from .._common.errors import SettingsError
from .._common.text import grouped, join_names, safe_repr, unique
from .._config.transports import EFA, transport_of
from .._validation.assessment import Assessment
from .._validation.run import diagnose

_MAX_PEERS = 4


def _port(node: Node, port: Port) -> KnownPort:
    gid = node.nccl.gid(port) if port.link_layer == "Ethernet" else None
    # A link-local GID follows the MAC address, which a new NIC changes.
    is_link_local = gid and (address := gid_address(gid)).version == 6 and address.is_link_local
    pkey_index = node.nccl.pkey_index(port) if port.pkeys else None
    return KnownPort(
        name=str(port),
        driver=port.driver,
        gbps=wire_gbps(port) if transport_of(port).offloaded else 0,
        bond_members=sum(member.up for member in port.bond.members) if port.bond else 0,
        pci_address=port.pci.address if port.pci else None,
        pcie_gbps=port.pci.speed_gts * port.pci.width if port.pci else 0,
        gid=None if is_link_local else gid,
        gid_is_pinned=node.nccl.integer("NCCL_IB_GID_INDEX", -1) >= 0 or not node.nccl.picks_gid,
        pkey=port.pkeys.get(str(pkey_index), 0),
        pkey_index=pkey_index if node.nccl.pkey_value is None else None,
    )


def _routes(node: Node, attachment: Attachment, address: Address) -> Iterator[Route]:
    """Yield the rail's routes. Those to single hosts are left out, since they come and go with the hosts."""
    rail = [network(cidr) for cidr in (subnet(address), *attachment.rail.cidrs)]
    for route in node.job.network.routes:
        if route.kind == "unicast" and route.interface == address.interface:
            block = network(route.destination)
            is_wide = block.version == rail[0].version and (block.num_addresses > 2 or block == rail[0])
            if is_wide and (route.gateway or any(block.overlaps(item) for item in rail)):
                yield route


def _interface(node: Node, attachment: Attachment) -> KnownInterface | None:
    interface, address, port, rail = attachment.interface, attachment.address, attachment.port, attachment.rail.name
    # An InfiniBand port works for NCCL whatever the state of its IPoIB interface.
    if not interface or not interface.running or (attachment.on_infiniband and not address):
        return None
    gbps = 0 if port and transport_of(port).offloaded else interface.rate_gbps or 0
    if not address:
        return KnownInterface(interface.name, gbps=gbps)
    results, failed = node.record.path_results, {item.peer for item in node.path_problems if item.rail == rail}
    paths = [path for path in node.record.paths if results and path.rail == rail and path.peer not in failed]
    # A path that names no interface may have taken any.
    paths = [path for path in paths if path.interface == interface.name]
    others = (item for item in node.job.network.addresses if item.interface == interface.name and item != address)
    by_source = any(path.bind_source for path in paths) or bool(results and rail in results.source_routed)
    shares_ipoib_subnet = attachment.on_infiniband and bool(sharing_subnet(node, rail))
    return KnownInterface(
        name=interface.name,
        mtu=interface.mtu,
        gbps=gbps,
        address=str(ipaddress.ip_interface(f"{address.ip}/{address.prefix_length}")),
        other_addresses=tuple(f"{item.ip}/{item.prefix_length}" for item in others),
        routes=tuple(_routes(node, attachment, address)),
        peers=unique(path.address for path in paths if path.address)[:_MAX_PEERS],
        by_source=by_source,
        by_port=bool(results and rail in results.port_routed) or shares_ipoib_subnet,
    )


def _gpus(node: Node) -> KnownGpus:
    gpus, health = node.host.gpus, node.host.gpu_health
    listed = sum(not gpu.lost for gpu in health.gpus) if health and not gpus.on_bus else 0
    with_driver = set(gpus.on_bus).intersection(gpus.with_driver)
    return KnownGpus(gpus.vendor, len(gpus.on_bus), len(with_driver), listed, len(gpus.unsupported))


def _rail(node: Node, attachment: Attachment) -> KnownRail:
    # What a node lacked under a waiver is not required of it.
    port = _port(node, attachment.port) if attachment.port and attachment.port.state == "ACTIVE" else None
    return KnownRail(attachment.rail.name, _interface(node, attachment), port)


def _on_host(record: NodeRecord) -> NodeRecord:
    """Return the record with the host's network in place of a container's, since the check runs on the host."""
    if not (snapshot := record.snapshot) or not (host := snapshot.host_login):
        return record
    job = replace(snapshot.job, network=host.network, rdma=host.rdma, names=host.names)
    return replace(record, snapshot=replace(snapshot, job=job, host_login=None))


class SavedValidation:
    """A validation's observations, diagnosed again with this release's rules."""

    def __init__(self, path: Path) -> None:
        self._path, self._observations = path, load(path)
        if any(record.pod for record in self._observations.records.values()):
            raise SettingsError(
                f"{path} is of a validation in pods. The health check needs one on the nodes themselves."
            )
        records = {name: _on_host(record) for name, record in self._observations.records.items()}
        snapshots = ((name, record.snapshot) for name, record in records.items() if record.snapshot)
        self._by_hostname = grouped((snapshot.job.names.hostname.lower(), name) for name, snapshot in snapshots)
        try:
            diagnosis = diagnose(self._observations)
            self._assessment = Assessment(diagnosis, diagnosis.findings)
            is_same = all(records[name] is record for name, record in self._observations.records.items())
            fabrics = diagnosis.fabrics if is_same else build_topology(replace(self._observations, records=records))
        except Exception as error:
            raise self._inconsistent(error) from None
        self._fabrics = {name: fabric for fabric in fabrics for name in fabric.nodes}

    def _inconsistent(self, error: Exception) -> SettingsError:
        # The rules trust what nodes report, so an edited file can raise any error.
        return SettingsError(f"{self._path} is inconsistent, or has a value that no node reports: {safe_repr(error)}.")

    @cached_property
    def _errors(self) -> dict[str, list[str]]:
        return grouped((host, item.code) for item in self._assessment.counting if item.is_error for host in item.hosts)

    @cached_property
    def _by_short_name(self) -> dict[str, list[str]]:
        observed = {name for names in self._by_hostname.values() for name in names}
        aliases = [(hostname, name) for hostname, names in self._by_hostname.items() for name in names]
        aliases += [(name, name) for name in self._observations.records if name not in observed]
        return grouped((short_name(alias), name) for alias, name in aliases)

    def _name(self, alias: str, is_hostname: bool) -> str:
        if not is_hostname and alias in self._observations.records:
            return alias
        names = self._by_hostname.get(alias.lower()) or self._by_short_name.get(short_name(alias))
        if not names:
            raise SettingsError(
                f"{self._path} has no node named {alias}, only {join_names(list(self._observations.records))}. "
                "Use a validation that includes it."
            )
        if names[1:]:
            raise SettingsError(f"In {self._path}, {join_names(names)} all have the host name {alias}.")
        return names[0]

    def _fabric_if_good(self, name: str) -> Fabric:
        """Return the node's fabric, or raise SettingsError if the validation does not show what a good node has."""
        tally = next(tally for tally in self._assessment.tallies if tally.name == "node")
        if codes := self._errors.get(name):
            problem = f"{name} failed it, with {join_names(unique(codes))}"
        elif name not in self._fabrics:
            problem = f"{name} dropped out of it"
        elif doubt := self._fabrics[name].rail_ambiguity:
            problem = f"its rails are not known: {doubt}"
        elif name not in tally.proved:
            problem = f"the check `node` did not run on {name}"
        else:
            return self._fabrics[name]
        raise SettingsError(f"The validation in {self._path} is no reference, since {problem}. Use one that it passed.")

    def reference(self, alias: str, is_hostname: bool = False) -> NodeReference:
        """Return the reference of the node with this inventory name or host name, or raise SettingsError."""
        fabric = self._fabric_if_good(name := self._name(alias, is_hostname))
        node = fabric.nodes[name]
        try:
            rails = tuple(_rail(node, attachment) for attachment in node.rails.values())
            efa = [port for port in efa_ports(node.job) if port.state == "ACTIVE" and fabric.transport is EFA]
            known_efa = tuple(KnownPort(str(port), port.driver, wire_gbps(port)) for port in efa)
        except ValueError as error:
            raise self._inconsistent(error) from None
        hostname, validated_at = node.job.names.hostname, self._observations.finished_at
        return NodeReference(name, hostname, fabric.name, validated_at, rails, _gpus(node), known_efa)
