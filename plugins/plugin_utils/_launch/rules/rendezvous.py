"""Check that a node will host c10d's store, and that the nodes can reach each other by the names it hands out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._common.text import join_names, unique
from ..._findings.finding import Finding, Severity, Step
from ..._validation.diagnose.names import HOSTNAME_NOT_LOCAL, PEER_NAME_MISMATCH, PEER_NAME_UNRESOLVED
from ..launchers.launcher import RELAUNCH
from ..launchers.torchrun import Torchrun
from .faults import needs_relaunch
from .master import MASTER_ADDRESS, endpoint_problem


def _hosting(job: Torchrun) -> Iterator[Finding]:
    for process, endpoint in job.endpoints.items():
        name, configured = (job.corrected_endpoint or endpoint).address, job.configured_as_host(process)
        will_host = job.is_own_name(process, name) if configured is None else configured
        if will_host is None or (process is job.first and not will_host):
            configuration = job.configuration(process) | {"is_host": str(int(process is job.first))}
            job.set_option(process, "rdzv-conf", ",".join(map("=".join, configuration.items())))
            names = job.cluster.nodes[process.host].job.names
            if will_host is None:
                problem = f"torchrun will fail: the host name {names.hostname} does not resolve"
                yield needs_relaunch(HOSTNAME_NOT_LOCAL, process, problem)
            elif not job.corrected_endpoint:
                by_name = f"torchrun checks only its host name, which resolves to {join_names(names.lookup.addresses)}"
                problem = "it has is_host=0" if configured is False else by_name
                summary = f"No node will host the store at {endpoint}. It should be {process.host}, but {problem}."
                yield Finding(MASTER_ADDRESS, (process.host,), summary, (RELAUNCH,))


def _node_names(job: Torchrun) -> Iterator[Finding]:
    first, problems = min(job.processes, key=job.node_address), defaultdict(list)
    for host, peers in job.peers_by_host.items():
        for peer in unique(peers):
            if problem := endpoint_problem(job.cluster, host, job.node_address(peer), peer.host):
                resolves = job.cluster.resolve(host, job.node_address(peer)).addresses
                problems[peer, PEER_NAME_MISMATCH if resolves else PEER_NAME_UNRESOLVED, problem].append(host)
    network = job.cluster.working_network(job.hosts) if problems else {}
    for process in job.processes if network else ():
        job.set_option(process, "local-addr", network[process.host].ip)
    fix = RELAUNCH if network else Step("Make each node's name resolve to its real address.", for_admin=True)
    # In an elastic job, any node can become rank 0 once the first one leaves.
    certain = any(peer is first for peer, _fault, _problem in problems) or ":" in job.majority("nnodes")
    severity: Severity = "error" if certain else "warning"
    evidence = (f"Whatever the endpoint, MASTER_ADDR is the name of rank 0's node, {first.host}.",)
    for (peer, fault, problem), hosts in problems.items():
        summary = f"On {join_names(hosts)}, {peer.host}'s name {job.node_address(peer)} {problem}."
        yield Finding(fault, tuple(hosts), summary, (fix,), evidence, severity, affected=(peer.host,))


def rules(job: Torchrun) -> Iterator[Finding]:
    if job.backend == "static":
        return
    if job.backend != "c10d":
        job.gaps.append(f"the {job.backend} rendezvous is not checked")
    yield from _hosting(job)
    yield from _node_names(job)
