"""Check that accelerate will start one job on all its nodes, with the right counts and machine ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._common.text import join_names
from ..._findings.finding import Finding
from ..launchers.accelerate import Accelerate
from . import torchrun
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT, needs_relaunch

_layout = partial(needs_relaunch, RANK_LAYOUT)
_misconfigured = partial(needs_relaunch, LAUNCHER_CONFIG)
_EXCLUSIVE = ("use-deepspeed", "use-fsdp", "multi-gpu", "tpu", "cpu")


def _flags(job: Accelerate) -> Iterator[Finding]:
    for process, values in job.values.items():
        if (flags := [flag for flag in _EXCLUSIVE if flag in values])[1:]:
            for flag in flags[1:]:
                job.set_option(process, flag, None)
            yield _misconfigured(
                process, f"accelerate takes only one of {join_names([*map(job.GRAMMAR.spell, flags)])}"
            )
        if "same-network" in values and job.backend == "c10d" and "PET_RDZV_ENDPOINT" not in values and job.endpoints:
            job.set_option(process, "same-network", None)
            yield _misconfigured(process, "--same_network gives c10d no endpoint, so each node waits at its own")


def _mode(job: Accelerate) -> Iterator[Finding]:
    """Check that the nodes' commands will join one job at all."""
    for process, mode in job.modes.items() if job.processes[1:] else ():
        kind, config = job.distributed_type(process), job.config(process)
        if mode == "single":
            job.set_option(process, "multi-gpu", "")
            reason = f"{config.path} has distributed_type NO" if kind else "it sees one GPU and has no --multi_gpu"
            yield _misconfigured(process, f"accelerate will start one process that trains alone, since {reason}")
        elif mode == "torchrun" and not kind and not config.error and not job.gpu_limit(process):
            job.set_option(process, "multi-gpu", "")
            job.gaps += [] if process is not job.processes[0] else ["accelerate is checked as if the nodes had GPUs"]
            problem = "accelerate sees no GPU and has no --multi_gpu, so it will start one process that trains alone"
            yield replace(_misconfigured(process, problem), severity="warning")
        elif mode == "deepspeed" and not job.starts_each_node and not process.pid:
            job.set_option(process, "deepspeed-multinode-launcher", "standard")
            has_hostfile = job.values[process].get("deepspeed-hostfile")
            result = (
                "start the ranks of all nodes" if has_hostfile else "find no hostfile, and train on this node alone"
            )
            evidence = "With the `standard` launcher, each node starts only its own ranks."
            yield _misconfigured(process, f"accelerate will run DeepSpeed's launcher, which will {result}", evidence)
    if job.mode == "deepspeed" and (job.starts_each_node or not job.processes[1:]):
        job.gaps.append("the hostfile that accelerate gives DeepSpeed is not checked")


def _machines(job: Accelerate) -> Iterator[Finding]:
    for process, values in job.values.items() if not job.has_wrong_size else ():
        given = int(values.get("num-machines", 1))
        if right := job.needed_count(process, "num-machines", range(given, given + 1), len(job.processes)):
            job.set_node_count(process, "num-machines", given, right)
            started = job.slurm_nodes if job.is_sample else len(job.processes)
            problem = f"{job.source_of(process, 'num-machines')} is {given}, but accelerate is started on {started}"
            yield _layout(process, problem, job.size_evidence)


def _processes(job: Accelerate) -> Iterator[Finding]:
    """Check num_processes, which is the total for all nodes."""
    evidence = "It is the total for all nodes, and accelerate divides it by the number of machines."
    for process, values in job.values.items() if not job.has_wrong_size else ():
        gpus, count, named = job.gpu_limit(process), job.machines(process), int(values.get("num-machines", 1))
        total = int(values.get("num-processes", 0 if job.config(process).settings else gpus or 1))
        start = f"{job.source_of(process, 'num-processes')} is {values.get('num-processes', 'not given')}"
        if job.corrected_machines(process):
            # The number of machines is being corrected, so the total has to follow it.
            share = total // named if not total % named and (named > 1 or total % count) else total // count
            share = gpus if gpus and total == gpus * count else min(share or 1, gpus or share or 1)
            if share * count != total:
                job.set_option(process, "num-processes", share * count)
        elif total < count or 0 < gpus < total // count:
            job.set_option(process, "num-processes", count * (gpus or 1))
            seen = f"{total // count} processes, but has {gpus} GPUs" if total >= count else "no process"
            yield _layout(process, f"{start}, so this node starts {seen}", evidence)
        elif count > 1 and (total % count or total == gpus) and not process.pid:
            job.set_option(process, "num-processes", count * (gpus or total // count))
            used = f"{total // count} of its {gpus} GPUs" if gpus else f"{total // count} processes"
            yield replace(_layout(process, f"{start}, so this node uses {used}", evidence), severity="warning")


def _machine_ranks(job: Accelerate) -> Iterator[Finding]:
    if job.has_wrong_size or not job.processes[1:]:
        return
    ranks = job.machine_ranks
    ordered = sorted(job.processes, key=lambda process: (process is not job.first, ranks[process]))
    is_complete = sorted(ranks.values()) == list(range(len(ranks)))
    evidence = [f"The machine ranks must be {join_names([f'{at} on {item.host}' for at, item in enumerate(ordered)])}."]
    if job.config(job.first).settings.get("rdzv_backend", "static") != job.backend == "static":
        evidence.append("accelerate ignores rdzv_backend in its config file. Only --rdzv_backend selects c10d.")
    for rank, process in enumerate(ordered):
        if not job.config(process).settings and "machine-rank" not in job.values[process]:
            job.set_option(process, "machine-rank", rank if job.backend == "static" else 0)
            yield _layout(process, "--machine_rank is not given, and with no config file accelerate needs it")
        elif job.backend == "static" and ranks[process] != rank and not is_complete:
            job.set_option(process, "machine-rank", rank)
            problem = f"{job.source_of(process, 'machine-rank')} is {ranks[process]}, but must be {rank}"
            yield _layout(process, problem, *evidence)


def _agent(job: Accelerate) -> Iterator[Finding]:
    return torchrun.rules(job.agent) if job.known_endpoints or job.backend not in ("static", "c10d") else iter(())


def layout_rules(job: Accelerate) -> Iterator[Finding]:
    """Yield the findings that need no knowledge of the nodes' networks."""
    return job.run_checks(_flags, _mode, _machines, _processes, _machine_ranks)


def rules(job: Accelerate) -> Iterator[Finding]:
    return job.run_checks(layout_rules, _agent)
