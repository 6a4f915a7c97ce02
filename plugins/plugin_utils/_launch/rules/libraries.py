"""What Gloo, NCCL and torch will make of the ranks' variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ....module_utils._model.snapshot import Address, JobView
from ..._cluster import gloo
from ..._cluster.nccl import Nccl
from ..._common.addresses import why_private
from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Severity, Step
from ..._validation.diagnose.blame import blame
from ..._validation.diagnose.interfaces import IFNAME_INVALID, IFNAME_NOT_FABRIC
from ..._validation.diagnose.names import HOSTNAME_LOOPBACK, HOSTNAME_NOT_LOCAL
from ..._validation.diagnose.variables import ENV_INEFFECTIVE, why_ineffective
from ..cluster_view import ClusterView, leads_nowhere
from ..launchers.launcher import Launcher
from ..process import Process
from .faults import LAUNCHER_CONFIG
from .master import shut_out

_SELECTORS = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID")


class Trouble(NamedTuple):
    fault: Fault
    what: str


def _why_unusable(scene: ClusterView, library: str, host: str, address: Address) -> Trouble | None:
    callers = scene.cannot_reach(address.ip)
    if kind := why_private(address):
        why = f"which is {kind}"
    elif scene.owners(address.ip) != [host]:
        why = "which other nodes have too"
    elif callers:
        why = f"which {join_names(callers)} cannot reach"
    else:
        return None
    return Trouble(IFNAME_NOT_FABRIC, f"{library} will tell its peers to dial {address.ip} on {address.label}, {why}")


def gloo_trouble(scene: ClusterView, host: str, view: JobView) -> Trouble | None:
    named, names = gloo.named_interfaces(view), view.names
    if absent := [repr(name) for name, address in named.items() if not address]:
        return Trouble(
            IFNAME_INVALID, f"GLOO_SOCKET_IFNAME names {join_names(absent)}, and no such interface has an address"
        )
    by_name = gloo.address_by_hostname(view)
    if not named and leads_nowhere(by_name):
        fault, result = (
            (HOSTNAME_LOOPBACK, f"resolves to {by_name}")
            if names.bindable
            else (HOSTNAME_NOT_LOCAL, "leads to none of its addresses")
        )
        return Trouble(fault, f"the host name {names.hostname} {result}, so Gloo will tell its peers to dial loopback")
    used = filter(None, named.values()) if named else (item for item in view.network.addresses if item.ip == by_name)
    return next(filter(None, (_why_unusable(scene, "Gloo", host, address) for address in used)), None)


def _nccl_trouble(scene: ClusterView, host: str, view: JobView) -> Trouble | None:
    nccl, login = Nccl.of(view), scene.nodes[host].nccl
    # libnccl was asked with the login's variables.
    if any(nccl.text(name) != login.text(name) for name in _SELECTORS):
        view = replace(view, software=replace(view.software, libnccl=None))
    if not (chosen := nccl.bootstrap(view)):
        return Trouble(IFNAME_INVALID, f"NCCL_SOCKET_IFNAME={nccl.text('NCCL_SOCKET_IFNAME')} selects no interface")
    return _why_unusable(scene, "NCCL", host, chosen[0])


def _no_network(job: Launcher) -> Iterator[Finding]:
    scene = job.scene
    tried = [
        (caller, host, bool(item.failure))
        for host in job.hosts
        for address in scene.networks(host).values()
        for caller, item in scene.dials_to(address.ip).items()
    ]
    reached = unique((caller, host) for caller, host, failed in tried if not failed)
    cut = unique((caller, host) for caller, host, _failed in tried if (caller, host) not in reached)
    pairs = {frozenset(way) for way in cut}
    verdicts = blame(pairs, {frozenset(way) for way in reached} - pairs)
    for host in unique(host for caller, host in cut if host in verdicts[frozenset((caller, host))]):
        yield shut_out(
            host,
            [caller for caller, target in cut if target == host],
            "on any of its addresses, at the ephemeral ports that ranks use",
        )


def _interfaces(job: Launcher, variable: str, troubles: Mapping[Process, Trouble | None]) -> Iterator[Finding]:
    if not (found := {process: trouble for process, trouble in troubles.items() if trouble}):
        return
    network = job.scene.working_network(job.hosts)
    if not network and (cut := list(_no_network(job))):
        yield from cut
        return
    exact = "=" if variable.startswith("NCCL") else ""
    fix = (
        job.set_for_ranks(variable, {process: exact + network[process.host].label for process in troubles})
        if network
        else (Step("The job's nodes have no network in common that works. validate.yml says why.", for_admin=True),)
    )
    for process, (fault, what) in found.items():
        why = job.why_gloo(process) if not exact else ""
        evidence = "That matters only if the script makes a Gloo group." if why is None else why
        severity: Severity = "warning" if why is None else "error"
        yield Finding(
            fault, (process.host,), f"On {process.host}, {what}.", fix, (evidence,) if evidence else (), severity
        )


def _variables(job: Launcher, process: Process, view: JobView) -> Iterator[Finding]:
    """The login's own variables are for validation to judge."""
    node = replace(job.scene.nodes[process.host], job=view)
    level = view.environment.get("TORCH_DISTRIBUTED_DEBUG", "OFF")
    if level.upper() not in ("OFF", "INFO", "DETAIL"):
        summary = f"On {process.host}, torch will refuse TORCH_DISTRIBUTED_DEBUG={level}: it takes OFF, INFO or DETAIL."
        yield Finding(
            LAUNCHER_CONFIG,
            (process.host,),
            summary,
            job.set_for_ranks("TORCH_DISTRIBUTED_DEBUG", {process: "INFO"}),
        )
    for name in (name for name in process.environment if name in view.environment):
        if (found := why_ineffective(node, name, node.nccl.settings[name])) and found.meant not in view.environment:
            fix = job.set_for_ranks(name, {process: None})
            fix += job.set_for_ranks(found.meant, {process: view.environment[name]}) if found.meant else ()
            summary = f"On {process.host}, {name}={view.environment[name]} does not do what it seems to: {found.why}"
            yield Finding(ENV_INEFFECTIVE, (process.host,), summary, unique(fix), severity="warning")


def rules(job: Launcher) -> Iterator[Finding]:
    scene = job.scene
    views = {process: scene.view(process.host, environment) for process, environment in job.members.items()}
    for process, view in views.items():
        yield from _variables(job, process, view)
    if job.hosts[1:] and job.USES_TORCH:
        with_gpus = {process: view for process, view in views.items() if job.gpus(process)}
        for variable, judge, users in (
            ("GLOO_SOCKET_IFNAME", gloo_trouble, views),
            ("NCCL_SOCKET_IFNAME", _nccl_trouble, with_gpus),
        ):
            yield from _interfaces(
                job, variable, {process: judge(scene, process.host, view) for process, view in users.items()}
            )
