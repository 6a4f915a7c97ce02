"""Whether a node will host c10d's store, and whether the nodes find each other by the names that it hands out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._common.text import join_names, unique
from ..._findings.finding import Finding, Step
from ..._validation.diagnose.names import HOSTNAME_NOT_LOCAL, PEER_NAME_MISMATCH, PEER_NAME_UNRESOLVED
from ..launchers.launcher import RELAUNCH
from ..launchers.torchrun import Torchrun
from .master import MASTER_ADDRESS, why_astray


def _hosting(job: Torchrun) -> Iterator[Finding]:
    for process, endpoint in job.endpoints.items():
        name, told = (job.moved_to or endpoint).address, job.told_to_host(process)
        hosts = job.knows_itself(process, name) if told is None else told
        if hosts is None or (process is job.first and not hosts):
            configuration = job.configuration(process) | {"is_host": str(int(process is job.first))}
            job.set_option(process, "rdzv-conf", ",".join(map("=".join, configuration.items())))
            names = job.scene.nodes[process.host].job.names
            if hosts is None:
                summary = f"On {process.host}, torchrun will stop: the host name {names.hostname} does not resolve."
                yield Finding(HOSTNAME_NOT_LOCAL, (process.host,), summary, (RELAUNCH,))
            elif not job.moved_to:
                why = (
                    "it has is_host=0"
                    if told is False
                    else f"torchrun goes by its host name, which resolves to {join_names(names.lookup.addresses)}"
                )
                summary = f"No node will host the store at {endpoint}. That is {process.host}, but {why}."
                yield Finding(MASTER_ADDRESS, (process.host,), summary, (RELAUNCH,))


def _node_names(job: Torchrun) -> Iterator[Finding]:
    first, troubles = min(job.processes, key=job.node_address), defaultdict(list)
    for host, peers in job.dialled_by.items():
        for peer in unique(peers):
            if why := why_astray(job.scene, host, job.node_address(peer), peer.host):
                troubles[peer, why].append(host)
    network = job.scene.working_network(job.hosts) if troubles else {}
    for process in job.processes if network else ():
        job.set_option(process, "local-addr", network[process.host].ip)
    fix = RELAUNCH if network else Step("Give every node's name its real address on all nodes.", for_admin=True)
    # The first node is rank 0 only while it is there.
    certain = any(peer is first for peer, _why in troubles) or ":" in job.usual("nnodes")
    for (peer, why), hosts in troubles.items():
        yield Finding(
            PEER_NAME_UNRESOLVED if why.startswith("does not resolve") else PEER_NAME_MISMATCH,
            tuple(hosts),
            f"On {join_names(hosts)}, {peer.host}'s name {job.node_address(peer)} {why}.",
            (fix,),
            (f"Whatever the endpoint, MASTER_ADDR is the name of rank 0's node, {first.host}.",),
            severity="error" if certain else "warning",
            affected=(peer.host,),
        )


def rules(job: Torchrun) -> Iterator[Finding]:
    if job.backend == "static":
        return
    if job.backend != "c10d":
        job.gaps.append(f"the {job.backend} rendezvous is not checked")
    yield from _hosting(job)
    yield from _node_names(job)
