"""Whether torchrun's nodes agree on the job, and each has its own rank and enough GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from ..._common.text import join_names
from ..._findings.finding import Finding
from ..launchers.launcher import RELAUNCH
from ..launchers.torchrun import Torchrun
from ..process import Process
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT, no_gpu


def _layout(process: Process, summary: str, *evidence: str) -> Finding:
    return Finding(RANK_LAYOUT, (process.host,), f"On {process.host}, {summary}.", (RELAUNCH,), evidence)


def _agreement(job: Torchrun) -> Iterator[Finding]:
    count = len(job.processes)
    for process, given in job.given.items():
        least, _colon, most = given["nnodes"].partition(":")
        if count > 1 and "standalone" in given:
            job.set_option(process, "standalone", None)
            yield _layout(process, "--standalone makes a job of this node alone")
        needed = least if job.backend != "static" else most or least
        if not job.miscounted and not int(needed) <= count <= int(most or least):
            job.set_option(process, "nnodes", count)
            other = "If the job is meant for other nodes than these, give those."
            yield _layout(process, f"--nnodes is {given['nnodes']}, and {count} start torchrun", other)
        for name in ("rdzv-backend", "rdzv-id"):
            if given[name] != (usual := job.usual(name)):
                job.set_option(process, name, usual)
                yield _layout(process, f"--{name} is not the others', so it waits in a rendezvous of its own")
        if job.backend == "static" and ":" not in (given.get("rdzv-endpoint") or ":").rpartition("]")[2]:
            job.set_option(process, "rdzv-endpoint", job.moved_to or job.endpoints[process])
            summary = f"On {process.host}, --rdzv-endpoint has no port, which the static rendezvous needs."
            yield Finding(LAUNCHER_CONFIG, (process.host,), summary, (RELAUNCH,))


def _node_ranks(job: Torchrun) -> Iterator[Finding]:
    given = {process: int(settings["node-rank"]) for process, settings in job.given.items()}
    order = sorted(job.processes, key=lambda process: (process is not job.first, given[process]))
    if job.miscounted or sorted(given.values()) == list(range(len(given))):
        return
    evidence = [f"The node ranks must be {join_names([f'{at} on {item.host}' for at, item in enumerate(order)])}."]
    if not any(given.values()) and any(settings.get("rdzv-endpoint") for settings in job.given.values()):
        evidence.append("--rdzv-endpoint alone does not select c10d, which would hand the ranks out.")
    if job.first.origin.by_srun:
        evidence.append("The script expands $SLURM_NODEID once, before srun; in `srun bash -c '...'` each node does.")
    for rank, process in enumerate(order):
        if given[process] != rank:
            job.set_option(process, "node-rank", rank)
            yield _layout(process, f"--node-rank is {given[process]}, and must be {rank}", *evidence)


def _workers(job: Torchrun) -> Iterator[Finding]:
    with_gpus = any(map(job.gpus, job.processes))
    for process, given in job.given.items():
        workers, gpus = given["nproc-per-node"], job.gpus(process)
        if not gpus and (with_gpus or workers == "gpu"):
            why = job.scene.nodes[process.host].job.software.gpu_error or "CUDA_VISIBLE_DEVICES hides them"
            yield no_gpu(process.host, f": {why}")
        elif gpus and workers.isdigit() and int(workers) > gpus:
            job.set_option(process, "nproc-per-node", gpus)
            yield _layout(process, f"--nproc-per-node is {workers}, and the job sees {gpus} GPUs")


def rules(job: Torchrun) -> Iterator[Finding]:
    yield from _agreement(job)
    yield from _workers(job)
    if job.backend == "static":
        yield from _node_ranks(job)
