"""Whether every member will find the store."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from ..._common.text import join_names, unique
from ..._findings.finding import Fault, Finding, Step
from ..._validation.diagnose.path_causes import TCP_BLOCKED
from ..cluster_view import ClusterView, leads_nowhere
from ..launchers.launcher import RELAUNCH, Endpoint, Launcher

MASTER_ADDRESS = Fault(
    "master-address",
    check="launch",
    meaning="The master's address is loopback or out of reach, or nobody hosts the store there.",
    fix="Give the launcher an address of the first node that all nodes reach.",
    jobs_see="The client socket has timed out after N while trying to connect to (ADDRESS, PORT).",
    scope="job",
)
PORT_IN_USE = Fault(
    "port-in-use",
    check="launch",
    meaning="Something else listens on the master's port, often an earlier job.",
    fix="End that process, or give the job another port.",
    jobs_see="The server socket has failed to listen on any local network address.",
    scope="job",
)


def _gets_through(scene: ClusterView, host: str, address: str, port: int | None) -> bool | None:
    """By the job's own connections if it runs, and by the probes'. None if neither has tried."""
    states = {item.state for item in scene.sockets(host) if (item.remote, item.remote_port) == (address, port)}
    if states:
        return "connected" in states
    tried = scene.dials_to(address, port).get(host)
    return not tried.failure if tried else None


def why_astray(scene: ClusterView, host: str, name: str, target: str, port: int | None = None) -> str | None:
    """Why dialling `name` does not take `host` to the node `target`. The resolver's answers are tried in turn."""
    lookup = scene.resolve(host, name)
    if not lookup.addresses:
        return f"does not resolve ({lookup.error})"
    for address in lookup.addresses:
        at_home = leads_nowhere(address) or host in scene.owners(address)
        # An address that no node has may be forwarded to one.
        right = scene.owners(address) in ([target], []) and not at_home
        reached = right and (_gets_through(scene, host, address, port) or _gets_through(scene, host, address, None))
        if reached or (at_home and host == target) or (right and scene.owners(address) and not scene.dials_to(address)):
            return None
    first = lookup.addresses[0]
    what, owners = "is" if first == name else f"resolves to {first}, which is", scene.owners(first)
    if leads_nowhere(first):
        return f"{what} loopback, so it dials itself"
    if host in owners:
        return f"{what} on its own {scene.interface_with(host, first)}, so it dials itself"
    if target not in owners:
        return f"{what} an address of {join_names(owners) if owners else 'no node here'}"
    tried = scene.dials_to(first).get(host)
    failure = f" ({tried.failure.message})" if tried and tried.failure else ""
    return f"{what} on {scene.interface_with(target, first)} of {target}, and out of reach{failure}"


def _blocked_on(job: Launcher, address: str, port: int) -> list[str]:
    callers = (host for host in job.hosts if host != job.store_host)
    return [host for host in callers if _gets_through(job.scene, host, address, port) is False]


def _open_endpoint(job: Launcher, addresses: list[str], port: int) -> Endpoint | None:
    """The first of these addresses with a port that is free and that all reach: the job's, or else another."""
    opened = job.scene.opened(job.store_host)
    for address in addresses:
        reachable = not job.scene.cannot_reach(address)
        for choice in filter(None, (port, opened.spare_port, opened.ports.get(address))):
            proved = job.scene.dials_to(address, choice) or reachable
            if str(choice) not in opened.taken and proved and not _blocked_on(job, address, choice):
                return Endpoint(address, choice)
    return None


def shut_out(host: str, callers: list[str], what: str) -> Finding:
    text = f"Let the job's nodes make TCP connections to {host} on all ports; validate.yml, as root, names the rule."
    summary = f"{join_names(callers)} cannot connect to {host} {what}."
    return Finding(TCP_BLOCKED, (host,), summary, (Step(text, for_admin=True),), affected=tuple(callers))


def _problems(job: Launcher, meant: Endpoint, live: list[str]) -> Iterator[tuple[Fault, str, list[str]]]:
    """The fault, the summary and the nodes that suffer. `live` are the store's addresses as callers resolve them."""
    scene, host = job.scene, job.store_host
    astray = defaultdict(list)
    for process, endpoint in job.endpoints.items():
        if why := why_astray(scene, process.host, endpoint.address, host, endpoint.port):
            astray[endpoint.address, why].append(process.host)
        elif endpoint.port != meant.port:
            astray[str(endpoint), f"has another port than the store's, {meant.port}"].append(process.host)
    for (address, why), callers in astray.items():
        summary = f"The store will be on {host}. For {join_names(unique(callers))}, its address {address} {why}."
        yield MASTER_ADDRESS, summary.replace("will be", "is") if scene.sockets(host) else summary, callers
    if why := scene.opened(host).taken.get(str(meant.port)):
        yield PORT_IN_USE, f"On {host}, the job cannot listen on port {meant.port}: {why}.", []
    elif not astray and (callers := [name for item in live for name in _blocked_on(job, item, meant.port)]):
        yield TCP_BLOCKED, f"{join_names(callers)} can reach {host}, but not its port {meant.port}.", callers


def _lacks_its_first(job: Launcher) -> bool:
    """It runs without the member that would host the store."""
    return bool(job.miscounted and job.roster and all(0 not in numbers for numbers in job.roster.places.values()))


def rules(job: Launcher) -> Iterator[Finding]:
    if not (endpoints := job.endpoints) or not job.meets_over_tcp or _lacks_its_first(job):
        return
    scene, host = job.scene, job.store_host
    own = [endpoint for process, endpoint in endpoints.items() if process.host == host]
    meant = own[0] if own else Counter(endpoints.values()).most_common(1)[0][0]
    resolved = (scene.resolve(process.host, item.address).addresses for process, item in endpoints.items())
    live = list(unique(address for addresses in resolved for address in addresses if scene.owners(address) == [host]))
    if not (problems := list(_problems(job, meant, live))):
        return
    lost = any(fault == MASTER_ADDRESS for fault, _summary, _callers in problems)
    others = [item.ip for item in job.store_addresses]
    better = _open_endpoint(job, [*live, *others] if job.hosts[1:] else ["127.0.0.1"], meant.port)
    if not better:
        cut_off = unique(name for _fault, _summary, names in problems for name in names if name != host)
        yield shut_out(host, list(cut_off or job.hosts), "for the store, on any of its addresses")
        return
    job.set_endpoint(better if lost or better.address not in live else Endpoint(meant.address, better.port))
    for fault, summary, callers in problems:
        evidence = job.endpoint_source if fault == MASTER_ADDRESS else ()
        evidence += (f"Every node reaches {better}.",) if job.hosts[1:] else ()
        yield Finding(fault, (host,), summary, (RELAUNCH,), evidence, affected=unique(callers), scope="job")
