"""Host names: each node's own, and its peers' as it resolves them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from ..._cluster import gloo
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import ip
from ..._common.text import grouped, join_names, unique
from ..._findings.finding import Fault, Finding, Provision, Severity, Step
from .containers import container_of, hosts_file, pod_of
from .earlier import LINK_FAULTS, blamed_for
from .pod_settings import interface_step
from .rdma_stack import RDMA_DRIVER_MISSING

HOSTNAME_LOOPBACK = Fault(
    "hostname-loopback",
    check="names",
    meaning="The node's own name resolves to loopback, which Gloo then gives to its peers. "
    "A warning where GLOO_SOCKET_IFNAME overrides it for Gloo, since torchrun still uses the name.",
    fix="Provision with the tag `hosts`.",
    jobs_see="remote=[127.0.1.1]:PORT, error=SO_ERROR: Connection refused",
)
HOSTNAME_NOT_LOCAL = Fault(
    "hostname-not-local",
    check="names",
    meaning="The node's own name resolves to none of its addresses, so Gloo falls back on loopback. "
    "A warning where GLOO_SOCKET_IFNAME overrides it for Gloo.",
    fix="Provision with the tag `hosts`.",
    jobs_see="Unable to resolve hostname to a (local) address. Using the loopback address as fallback.",
)
HOSTNAME_DUPLICATE = Fault(
    "hostname-duplicate",
    check="names",
    meaning="Two nodes have the same host name, up to the first dot.",
    fix="Provision with the tag `hosts` and `fabric_hosts_set_hostname: true`.",
    jobs_see="The connection to the C10d store has failed.",
    blocks=(),
)
PEER_NAME_UNRESOLVED = Fault(
    "peer-name-unresolved",
    check="names",
    meaning="A peer's host name does not resolve on this node.",
    fix="Provision with the tag `hosts`.",
    jobs_see="The IPv6 network addresses of (NAME, PORT) cannot be retrieved",
    blocks=(),
)
PEER_NAME_MISMATCH = Fault(
    "peer-name-mismatch",
    check="names",
    meaning="On this node, a peer's host name resolves to an address that the peer does not have.",
    fix="Provision with the tag `hosts`.",
    jobs_see="connect to ADDRESS returned Connection refused",
    blocks=(),
)

HOSTNAME_FAULTS = (HOSTNAME_LOOPBACK, HOSTNAME_NOT_LOCAL, HOSTNAME_DUPLICATE)

_HOSTS = (Provision("Map the nodes' host names to their real addresses in /etc/hosts.", "hosts", whole_cluster=True),)
_RENAME = Provision(
    "Set each node's host name to its name in this report.",
    "hosts",
    whole_cluster=True,
    variable="fabric_hosts_set_hostname=true",
)


_IN_PODS = "Pods on the node's network have the node's name, which torchrun's c10d rendezvous gives to the others."
_WITHOUT_DNS = Provision(
    "If DNS should work, fix that instead. If there is no DNS, this maps the name to the rail's address.",
    "hosts",
    variable="fabric_hosts_repoint_hostname=true",
)


def _short_name(hostname: str) -> str:
    return hostname if re.fullmatch(r"[\d.]+", hostname) else hostname.partition(".")[0].lower()


def _own_name_fix(node: Node) -> tuple[Step, ...]:
    """Return the step that gives a container its node's host name, if it has another."""
    container = container_of(node)
    return (container.host_name(),) if container and node.job.names.hostname != node.on_host.names.hostname else ()


def _own_name(fabric: Fabric, node: Node) -> Finding | None:
    names = node.job.names
    if not ip(gloo.address_by_hostname(node.job)).is_loopback:
        return None
    has_ifname = bool(gloo.named_interfaces(node.job))
    if has_ifname:
        effect = "Gloo uses GLOO_SOCKET_IFNAME instead, but torchrun still uses the host name."
    else:
        effect = "Gloo advertises loopback to its peers, so a job works on one node and fails on two."
    if names.bindable:
        fault, result = HOSTNAME_LOOPBACK, f"resolves to {names.bindable[0]}"
    elif names.lookup.addresses:
        addresses = join_names(names.lookup.addresses)
        fault, result = HOSTNAME_NOT_LOCAL, f"resolves to {addresses}, which is not an address of this node"
    else:
        fault, result = HOSTNAME_NOT_LOCAL, f"does not resolve ({names.lookup.error})"
    fix: tuple[Step | Provision, ...] = (_WITHOUT_DNS, *_HOSTS) if names.lookup.temporary else _HOSTS
    if _short_name(names.hostname) == "localhost":
        fix = (_RENAME,)
    if (container := container_of(node)) and not ip(gloo.address_by_hostname(node.on_host)).is_loopback:
        result += " in the container, though the node's own name works outside it"
        fix = (*_own_name_fix(node), hosts_file(container))
    elif not has_ifname and (pod := pod_of(node)) and (step := interface_step(node, pod, "GLOO_SOCKET_IFNAME")):
        # A pod on the node's network has the node's name and /etc/hosts, which its user may not be able to change.
        fix = (step,)
    summary = f"On {node.name}, the host name {names.hostname} {result}."
    evidence = (*(f"{line} says: {line.text}" for line in names.hosts_lines), effect)
    severity: Severity = "warning" if has_ifname or fabric.alone else "error"
    return fault.on(node.name, summary, *fix, evidence=evidence, severity=severity)


def _lost_a_rail(earlier: list[Finding]) -> set[str]:
    return blamed_for(earlier, *LINK_FAULTS, RDMA_DRIVER_MISSING)


def _own_names(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    # A name that resolves to the address of a broken rail will work again with the rail.
    waiting = {
        name
        for name in _lost_a_rail(earlier)
        if set((names := fabric.nodes[name].job.names).lookup.addresses) & set(names.provisioned.values())
    }
    owners = grouped((_short_name(node.job.names.hostname), node.name) for node in fabric.nodes.values())
    for name, hosts in owners.items():
        if len(hosts) > 1:
            # Renaming rewrites the nodes' own entries too, so those are not findings of their own.
            broken = any((own := _own_name(fabric, fabric.nodes[host])) and own.is_error for host in hosts)
            summary = f"{join_names(hosts)} have the same host name, {name}."
            fix = next((step for host in hosts for step in _own_name_fix(fabric.nodes[host])), _RENAME)
            yield Finding(HOSTNAME_DUPLICATE, tuple(hosts), summary, (fix,), blocks=("allreduce",) if broken else ())
        elif hosts[0] not in waiting and (finding := _own_name(fabric, fabric.nodes[hosts[0]])):
            yield finding


def names_of(node: Node) -> list[str]:
    """Return the names that peers may connect to. Gloo and launchers use the host name, and torchrun the FQDN."""
    names, pod = node.job.names, node.record.pod
    if pod and not pod.host_network:
        return []
    return [name for name in unique([names.hostname, names.fqdn]) if "localhost" not in _short_name(name)]


def _peers_names(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """Report peers' names that resolve wrongly.

    A peer whose own name is an error is skipped, since one fix covers both.
    """
    explained = blamed_for(earlier, *HOSTNAME_FAULTS) | _lost_a_rail(earlier)
    owners = {name: node for node in fabric.nodes.values() if node.name not in explained for name in names_of(node)}
    for node in fabric.nodes.values():
        if not (results := node.record.path_results):
            continue
        for name, lookup in results.lookups.items():
            if not (peer := owners.get(name)):
                continue
            finding = partial(Finding, hosts=(node.name,), fix=_HOSTS, affected=(peer.name,))
            outside = results.outside_lookups.get(name)
            if node.record.pod:
                finding = partial(finding, evidence=(_IN_PODS,), severity="warning")
            if fix_of_peer := _own_name_fix(peer):
                finding = partial(finding, hosts=(peer.name,), fix=fix_of_peer, affected=(node.name,))
            elif outside and outside.addresses and outside != lookup and (container := container_of(node)):
                evidence = (f"Outside the container on {node.name}, it resolves to {outside.addresses[0]}.",)
                finding = partial(finding, fix=(hosts_file(container),), evidence=evidence)
            wrong = [item for item in lookup.addresses if fabric.owners.get(item) != [peer.name]]
            if not lookup.addresses:
                yield finding(PEER_NAME_UNRESOLVED, summary=f"On {node.name}, {name} does not resolve: {lookup.error}.")
            elif wrong:
                result = f"resolves to {wrong[0]}, which does not uniquely belong to {peer.name}"
                yield finding(PEER_NAME_MISMATCH, summary=f"On {node.name}, {name} {result}.")


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    own = list(_own_names(fabric, earlier))
    yield from own
    yield from _peers_names(fabric, earlier + own)
