"""Check that torchrun's nodes agree on the job, can meet at its rendezvous, and each have a rank and enough GPUs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from ..._common.text import grouped, join_names, unique
from ..._findings.finding import Finding, Severity, Step
from ..._validation.diagnose.names import HOSTNAME_NOT_LOCAL, PEER_NAME_MISMATCH, PEER_NAME_UNRESOLVED
from ..launchers.launcher import RELAUNCH
from ..launchers.torchrun import Torchrun, node_limits
from ..process import Process
from ..words import draws_in, is_known
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT, needs_relaunch, no_gpu
from .master import MASTER_ADDRESS, PORT_IN_USE, endpoint_problem

_layout = partial(needs_relaunch, RANK_LAYOUT)


def _standalone(job: Torchrun) -> Iterator[Finding]:
    for process, options in job.values.items():
        if job.processes[1:] and "standalone" in options:
            job.set_option(process, "standalone", None)
            yield _layout(process, "--standalone starts a separate single-node job")


def _node_count(job: Torchrun) -> Iterator[Finding]:
    count = len(job.processes)
    for process, options in job.values.items():
        minimum, maximum = node_limits(options["nnodes"])
        needed = maximum if job.backend == "static" else minimum
        if not job.has_wrong_size and (right := job.needed_count(process, "nnodes", range(needed, maximum + 1), count)):
            job.set_node_count(process, "nnodes", needed, right)
            started = job.slurm_nodes if job.is_sample else count
            problem = f"--nnodes is {options['nnodes']}, but torchrun is started on {started}"
            yield _layout(process, problem, job.size_evidence)


def _agreement(job: Torchrun) -> Iterator[Finding]:
    majorities = {name: job.majority(name) for name in ("rdzv-backend", "rdzv-id")}
    for process, options in job.values.items():
        for name, majority in majorities.items():
            if options[name] != majority and not draws_in(options[name]):
                job.set_option(process, name, majority)
                yield _layout(process, f"--{name} differs from the other nodes', so it waits in a separate rendezvous")
        if (
            job.backend == "static"
            and ":" not in (options.word("rdzv-endpoint") or ":").rpartition("]")[2]
            and options["rdzv-endpoint"]
        ):
            job.set_option(process, "rdzv-endpoint", job.corrected_endpoint or job.endpoints[process])
            problem = "--rdzv-endpoint has no port, which the static rendezvous needs"
            yield needs_relaunch(LAUNCHER_CONFIG, process, problem)


def _node_ranks(job: Torchrun) -> Iterator[Finding]:
    if job.backend != "static":
        return
    ranks = job.node_ranks
    ordered = sorted(job.processes, key=lambda process: (process is not job.first, ranks[process]))
    if job.has_wrong_size or sorted(ranks.values()) == list(range(len(ranks))):
        return
    expected = [f"{rank} on {process.host}" for rank, process in enumerate(ordered)]
    evidence = [f"The node ranks must be {join_names(expected)}."]
    if not any(ranks.values()) and any(settings.word("rdzv-endpoint") for settings in job.values.values()):
        evidence.append("--rdzv-endpoint alone does not select c10d, which would assign the ranks.")
    if job.first.origin.by_srun and len(set(ranks.values())) == 1:
        evidence.append("A script expands $SLURM_NODEID once, before srun, unless a shell inside srun expands it.")
    for rank, process in enumerate(ordered):
        if ranks[process] != rank:
            job.set_option(process, "node-rank", rank)
            yield _layout(process, f"--node-rank is {ranks[process]}, but must be {rank}", *evidence)


def _workers(job: Torchrun) -> Iterator[Finding]:
    with_gpus = any(map(job.gpu_count, job.processes))
    for process, options in job.values.items():
        workers, gpus = options["nproc-per-node"], job.gpu_count(process)
        if not gpus and (with_gpus or workers == "gpu"):
            yield no_gpu(process.host, f": {job.cluster.why_no_gpu(process)}")
        elif (gpus := job.gpu_limit(process)) and workers.isdigit() and int(workers) > gpus:
            job.set_option(process, "nproc-per-node", gpus)
            yield _layout(process, f"--nproc-per-node is {workers}, but the job sees {gpus} GPUs")


def _port_error(job: Torchrun, process: Process) -> str | None:
    """Return why the store's port is not free on another node than the store's."""
    taken = job.cluster.opened_ports(process.host).taken if process.host != job.store_host else {}
    return taken.get(str((job.corrected_endpoint or job.endpoints[process]).port))


def _set_host(job: Torchrun, process: Process) -> None:
    """Say in the corrected command whether it hosts the store.

    The nodes share a script, so there all of them get is_host=1. Each then listens, but all use the endpoint's store.
    """
    for_all = bool(process.origin.lines) and len(job.hosts) == len(job.processes)
    for_all &= not any(_port_error(job, item) for item in job.processes)
    for item in job.processes if for_all else [process]:
        configuration = job.configuration(item) | {"is_host": str(int(for_all or item is job.first))}
        job.set_option(item, "rdzv-conf", ",".join(map("=".join, configuration.items())))


def _listeners(job: Torchrun) -> Iterator[Finding]:
    """Check that each process with is_host=1 can listen on the store's port, which it then insists on."""
    listeners = grouped((item.host, item) for item in job.known_endpoints if job.configured_as_host(item))
    for host, own in listeners.items() if job.first.pid is None else ():
        if why := f"{len(own)} processes there have it" if own[1:] else _port_error(job, own[0]):
            summary = f"On {host}, is_host=1 has torchrun listen on the store's port, but it cannot: {why}."
            yield PORT_IN_USE.on(host, summary, Step(f"Give is_host=1 only to one process, on {job.store_host}."))


def _hosting(job: Torchrun) -> Iterator[Finding]:
    """Check that a node will host c10d's store."""
    for process, endpoint in job.known_endpoints.items():
        name, configured = (job.corrected_endpoint or endpoint).address, job.configured_as_host(process)
        if not is_known(name):
            continue
        will_host = job.is_own_name(process, name) if configured is None else configured
        if will_host is None or (process is job.first and not will_host):
            _set_host(job, process)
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
    """Check that the nodes can reach each other by the names that the rendezvous hands out."""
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


def _dynamic_rendezvous(job: Torchrun) -> Iterator[Finding]:
    if job.backend not in ("static", "c10d"):
        job.gaps.append(f"the {job.backend} rendezvous is not checked")
    if job.backend != "static":
        yield from job.run_checks(_hosting, _listeners, _node_names)


def layout_rules(job: Torchrun) -> Iterator[Finding]:
    """Yield the findings that need no knowledge of the nodes' networks."""
    return job.run_checks(_standalone, _node_count, _agreement, _workers, _node_ranks)


def rules(job: Torchrun) -> Iterator[Finding]:
    return job.run_checks(layout_rules, _dynamic_rendezvous)
