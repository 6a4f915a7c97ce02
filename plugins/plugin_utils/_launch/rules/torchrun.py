"""Check that torchrun's nodes agree on the job, and that each has its own rank and enough GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..._common.text import join_names
from ..._findings.finding import Finding
from ..launchers.torchrun import Torchrun, node_limits
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT, needs_relaunch, no_gpu

_layout = partial(needs_relaunch, RANK_LAYOUT)


def _agreement(job: Torchrun) -> Iterator[Finding]:
    count = len(job.processes)
    for process, options in job.options.items():
        minimum, maximum = node_limits(options["nnodes"])
        if count > 1 and "standalone" in options:
            job.set_option(process, "standalone", None)
            yield _layout(process, "--standalone starts a separate single-node job")
        needed = maximum if job.backend == "static" else minimum
        if not job.has_wrong_size and not needed <= count <= maximum:
            job.set_option(process, "nnodes", count)
            hint = "If the job is meant for a different set of nodes, run preflight on those."
            yield _layout(process, f"--nnodes is {options['nnodes']}, but torchrun is started on {count}", hint)
        for name in ("rdzv-backend", "rdzv-id"):
            if options[name] != (majority := job.majority(name)):
                job.set_option(process, name, majority)
                yield _layout(process, f"--{name} differs from the other nodes', so it waits in a separate rendezvous")
        if job.backend == "static" and ":" not in (options.get("rdzv-endpoint") or ":").rpartition("]")[2]:
            job.set_option(process, "rdzv-endpoint", job.corrected_endpoint or job.endpoints[process])
            problem = "--rdzv-endpoint has no port, which the static rendezvous needs"
            yield needs_relaunch(LAUNCHER_CONFIG, process, problem)


def _node_ranks(job: Torchrun) -> Iterator[Finding]:
    ranks = job.node_ranks
    ordered = sorted(job.processes, key=lambda process: (process is not job.first, ranks[process]))
    if job.has_wrong_size or sorted(ranks.values()) == list(range(len(ranks))):
        return
    expected = [f"{rank} on {process.host}" for rank, process in enumerate(ordered)]
    evidence = [f"The node ranks must be {join_names(expected)}."]
    if not any(ranks.values()) and any(settings.get("rdzv-endpoint") for settings in job.options.values()):
        evidence.append("--rdzv-endpoint alone does not select c10d, which would assign the ranks.")
    if job.first.origin.by_srun:
        evidence.append("The script expands $SLURM_NODEID once, before srun. Use `srun bash -c '...'` instead.")
    for rank, process in enumerate(ordered):
        if ranks[process] != rank:
            job.set_option(process, "node-rank", rank)
            yield _layout(process, f"--node-rank is {ranks[process]}, but must be {rank}", *evidence)


def _workers(job: Torchrun) -> Iterator[Finding]:
    with_gpus = any(map(job.gpu_count, job.processes))
    for process, options in job.options.items():
        workers, gpus = options["nproc-per-node"], job.gpu_count(process)
        if not gpus and (with_gpus or workers == "gpu"):
            reason = job.cluster.nodes[process.host].job.software.gpu_error or "CUDA_VISIBLE_DEVICES hides them"
            yield no_gpu(process.host, f": {reason}")
        elif gpus and workers.isdigit() and int(workers) > gpus:
            job.set_option(process, "nproc-per-node", gpus)
            yield _layout(process, f"--nproc-per-node is {workers}, but the job sees {gpus} GPUs")


def rules(job: Torchrun) -> Iterator[Finding]:
    yield from _agreement(job)
    yield from _workers(job)
    if job.backend == "static":
        yield from _node_ranks(job)
