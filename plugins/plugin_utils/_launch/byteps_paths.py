"""The addresses that BytePS's processes really advertise, and the connections that they will make to them."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...module_utils._model.launch import Dial, Dialled
from ...module_utils._model.snapshot import Address
from .._cluster.addresses import ip, why_private
from .._diagnose.blame import blame
from .._diagnose.environment import IFNAME_INVALID, IFNAME_NOT_FABRIC
from .._diagnose.finding import Fault, Finding, Step, listing, unique
from .._diagnose.path_causes import NEIGHBOUR_UNRESOLVED, RDMA_CM_FAILED
from .._diagnose.routes import ROUTE_MISSING, ROUTE_WRONG_DEVICE
from .launcher import RELAUNCH, Endpoint
from .master import MASTER_ADDRESS
from .process import Process

if TYPE_CHECKING:
    from .byteps import BytePs

# Nothing listens there, and the peer's kernel saying so has crossed the path both ways.
_PORT = 7174
_PEERS = {"scheduler": ("server", "worker"), "server": ("scheduler", "worker"), "worker": ("scheduler", "server")}
_NO_DEVICE = "which has no RDMA device"


def _has_rdma(job: BytePs, host: str, interface: str | None) -> bool:
    return any(interface in port.interfaces for port in job.scene.nodes[host].job.rdma.ports)


def usable_addresses(job: BytePs, host: str) -> list[Address]:
    addresses = (item for item in job.scene.networks(host).values() if ip(item.ip).version == 4)
    if job.transport == "RDMA":
        return [item for item in addresses if _has_rdma(job, host, item.interface)]
    return sorted(addresses, key=lambda item: bool(job.scene.cannot_reach(item.ip)))


def _advertised(job: BytePs, process: Process) -> tuple[str, Address | None]:
    """The variable that decides, and the node's address that it selects."""
    variables = job.members[process]
    own = [item for item in job.scene.nodes[process.host].job.network.addresses if ip(item.ip).version == 4]
    if job.role(process) == "scheduler":
        root = job.scene.resolve(process.host, variables.get("DMLC_PS_ROOT_URI", "")).addresses
        return "DMLC_PS_ROOT_URI", next((item for item in own if item.ip in root), None)
    if given := variables.get("DMLC_NODE_HOST"):
        return "DMLC_NODE_HOST", next((item for item in own if item.ip == given), None)
    if prefix := variables.get("DMLC_INTERFACE"):
        return "DMLC_INTERFACE", next((item for item in own if item.label.startswith(prefix)), None)
    return "DMLC_INTERFACE", next((item for item in own if not ip(item.ip).is_loopback), None)


def _why_unusable(job: BytePs, process: Process, address: Address) -> str | None:
    if job.transport == "RDMA" and not _has_rdma(job, process.host, address.interface):
        return _NO_DEVICE
    if job.hosts[1:] and (kind := why_private(address)):
        return f"which is {kind}"
    callers = job.scene.cannot_reach(address.ip) if job.transport != "RDMA" else []
    return f"which {listing(callers)} cannot reach" if callers else None


def _corrected(job: BytePs, process: Process) -> Address | None:
    """What it will advertise once that is right: if need be, an address on the network that the others use."""
    address = _advertised(job, process)[1]
    if address and not _why_unusable(job, process, address):
        return address
    usable, own = usable_addresses(job, process.host), job.scene.networks(process.host)
    for other in job.processes:
        theirs = _advertised(job, other)[1]
        for name, item in job.scene.networks(other.host).items():
            if item == theirs and not _why_unusable(job, other, item) and own.get(name) in usable:
                return own[name]
    return usable[0] if usable else None


def dials(job: BytePs, host: str) -> list[Dial]:
    """To each peer's address as it is, and as it will be if it has to be corrected."""
    orders = []
    for process in (process for process in job.processes if process.host == host and job.transport == "RDMA"):
        # Only DMLC_NODE_HOST makes BytePS give a source address.
        bound = _corrected(job, process) if "DMLC_NODE_HOST" in job.members[process] else None
        for peer in (
            peer for role in _PEERS.get(job.role(process), ()) for peer in job.by_role[role] if peer.host != host
        ):
            for address in filter(None, (_advertised(job, peer)[1], _corrected(job, peer))):
                if not why_private(address):
                    orders.append(Dial(peer.host, address.ip, _PORT, rdma=True, source=bound.ip if bound else None))
    return list(unique(orders))


def _results(job: BytePs) -> list[tuple[str, Dialled]]:
    return [(host, item) for host in job.hosts for item in job.scene.answers(host).dialled or () if item.dial.rdma]


def _seen(results: list[tuple[str, Dialled]]) -> tuple[str, ...]:
    return unique(
        f"rdma_cm from {host} to {item.dial.address}: {item.failure.message}." for host, item in results if item.failure
    )


def _address(job: BytePs, process: Process) -> Iterator[Finding]:
    (name, address), better = _advertised(job, process), _corrected(job, process)
    given, is_root = job.members[process].get(name), name == "DMLC_PS_ROOT_URI"
    if (address and address == better) or (is_root and (job.meets_over_tcp or not given)):
        return
    setting = f"{name}={given}" if given else f"with no {name} it"
    if address:
        fault, what = (
            IFNAME_NOT_FABRIC,
            f"advertises {address.ip} on {address.label}, {_why_unusable(job, process, address)}",
        )
    else:
        fault, what = IFNAME_INVALID, "selects none of the node's IPv4 addresses"
    fix = (
        RELAUNCH
        if better
        else Step(f"{process.host} has no IPv4 address that will do. validate.yml says why.", for_admin=True)
    )
    if better and is_root:
        job.set_endpoint(Endpoint(better.ip, job.endpoints[process].port if process in job.endpoints else 9000))
    elif better:
        # The name is taken as a prefix, so it may select another interface's address.
        first = next(
            item
            for item in job.scene.nodes[process.host].job.network.addresses
            if ip(item.ip).version == 4 and item.label.startswith(better.label)
        )
        by_address = name == "DMLC_NODE_HOST" or first != better
        job.set_variable(process, *(("DMLC_NODE_HOST", better.ip) if by_address else (name, better.label)))
    yield Finding(
        MASTER_ADDRESS if is_root else fault,
        (process.host,),
        f"For the {job.role(process)} on {process.host}, {setting} {what}.",
        (fix,),
        _seen([item for item in _results(job) if address and item[1].dial.address == address.ip]),
    )


def _roots(job: BytePs) -> Iterator[Finding]:
    scheduler = job.by_role["scheduler"][0]
    address = _advertised(job, scheduler)[1]
    if scheduler in job.endpoints and address and address == _corrected(job, scheduler):
        right = Endpoint(address.ip, job.endpoints[scheduler].port)
        for process, endpoint in job.endpoints.items():
            if endpoint.port != right.port or job.scene.resolve(process.host, endpoint.address).addresses[:1] != (
                right.address,
            ):
                job.set_variable(process, "DMLC_PS_ROOT_PORT", right.port)
                yield job.correct(
                    process,
                    "DMLC_PS_ROOT_URI",
                    right.address,
                    f"the scheduler's address is {endpoint}, and must be {right}",
                    MASTER_ADDRESS,
                )


def _cause(job: BytePs, host: str, item: Dialled) -> Fault:
    if not _has_rdma(job, host, item.interface):
        return ROUTE_WRONG_DEVICE if item.interface else ROUTE_MISSING
    silent = item.failure and (item.failure.event, item.failure.status) == ("ADDR_ERROR", -errno.ETIMEDOUT)
    return NEIGHBOUR_UNRESOLVED if silent else RDMA_CM_FAILED


def _connections(job: BytePs) -> Iterator[Finding]:
    final = {address.ip for process in job.processes if (address := _corrected(job, process))}
    results = [(host, item) for host, item in _results(job) if item.dial.address in final]
    failed = [(host, item) for host, item in results if item.failure]
    routed = {
        frozenset((host, item.dial.peer)): (host, item)
        for host, item in failed
        if _cause(job, host, item) in (ROUTE_MISSING, ROUTE_WRONG_DEVICE)
    }
    pairs = {frozenset((host, item.dial.peer)) for host, item in failed}
    verdicts = blame(pairs, {frozenset((host, item.dial.peer)) for host, item in results} - pairs)
    cases = defaultdict(list)
    for host, item in failed:
        pair = frozenset((host, item.dial.peer))
        # A bad route breaks the peer's connections too, by its replies.
        culprit, shown = routed.get(pair, (None, item))
        cases[_cause(job, culprit or host, shown), (culprit,) if culprit else tuple(sorted(verdicts[pair]))].append(
            (host, item)
        )
    step = Step("Have the fabric mended; validate.yml gives the exact fix.", for_admin=True)
    for (fault, hosts), own in cases.items():
        others = unique(name for host, item in own for name in (host, item.dial.peer) if name not in hosts)
        ends = " and ".join(filter(None, (listing(hosts), listing(others))))
        summary = f"BytePS's rdma_cm connections will fail between {ends}."
        routes = unique(
            f"{host} routes {item.dial.address} through {item.interface}, {_NO_DEVICE}."
            for host, item in own
            if _cause(job, host, item) == ROUTE_WRONG_DEVICE
        )
        yield Finding(fault, hosts, summary, (step,), (*routes, *_seen(own)), affected=others)


def rules(job: BytePs) -> Iterator[Finding]:
    for process in job.processes:
        yield from _address(job, process) if job.role(process) in _PEERS else ()
    if job.transport == "RDMA" and job.by_role["scheduler"]:
        yield from _roots(job)
        yield from _connections(job)
