"""Check a launch against what its #SBATCH lines and its srun ask for, and against where its values are expanded."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._common.text import join_names
from ..._findings.finding import Finding, Step
from .. import allocation
from ..edits.source import RANDOM, source_of
from ..launchers.launcher import MASTER_PORT, PORT, RELAUNCH, Launcher
from ..launchers.values import setting_name
from ..process import Process
from ..words import draws_in, quoted, unknown
from .faults import LAUNCHER_CONFIG, RANK_LAYOUT

_OWN_PORTS = ("DMLC_PORT", "ssh-port")


def _step_size(job: Launcher) -> Iterator[Finding]:
    first = job.processes[0]
    origin = first.origin
    has, asks = (allocation.requested_nodes(options) for options in (origin.batch_options, origin.step_options))
    if has and asks and asks.least > has.most and "nodes" in origin.step_options:
        job.set_step_option("nodes", has.most)
        if allocation.count(origin.step_options, "ntasks") == asks.least:
            job.set_step_option("ntasks", has.most)
        summary = f"srun asks for {asks} nodes, but the #SBATCH lines ask for {has}, so it will not start."
        yield LAUNCHER_CONFIG.on(first.host, summary, RELAUNCH)
    tasks = job.processes_per_host[first.host] * origin.copies
    gpus, own = (
        allocation.job_gpus(origin),
        allocation.requested_gpus(origin.step_options, allocation.requested_nodes(origin.step_options) or has, tasks),
    )
    if gpus and own and own[1] > gpus:
        given = origin.step_options[own[0]]
        value = re.sub(r"\d+$", lambda number: str(max(int(number[0]) * gpus // own[1], 1)), given)
        job.set_step_option(own[0], value)
        summary = f"srun asks for {own[1]} GPUs on each node, but the job has {gpus}, so it will not start."
        yield LAUNCHER_CONFIG.on(first.host, summary, RELAUNCH)


def _one_launcher_per_node(job: Launcher) -> None:
    origin = job.processes[0].origin
    options = {**origin.batch_options, **origin.step_options}
    job.set_step_option("ntasks-per-node", 1)
    # srun drops --ntasks-per-node if it does not agree with the number of tasks that it is given or inherits.
    inherits = allocation.inherits_tasks(origin.batch_options, origin.step_options)
    if "ntasks" in options or (inherits and origin.batch_options.get("ntasks-per-node") != "1"):
        job.set_step_option(
            "ntasks", unknown("$SLURM_NNODES") if "nodes" not in origin.step_options else options["nodes"]
        )
    if "gpus-per-task" in options and (gpus := allocation.job_gpus(origin)):
        job.set_step_option("gpus-per-task", gpus)
    # The workers would otherwise share the CPUs of one task.
    cpus, tasks = (allocation.count(origin.batch_options, name) for name in ("cpus-per-task", "ntasks-per-node"))
    if cpus and tasks and tasks > 1:
        job.set_step_option("cpus-per-task", cpus * tasks)


def _missing_srun(job: Launcher) -> Iterator[Finding]:
    first = job.processes[0]
    if not first.origin.in_batch or first.origin.by_srun or job.starts_remote_ranks(first) or job.is_single_node(first):
        return
    table = job.known(lambda: job.rank_table)
    here = sum(len(ranks) for process, ranks in table.ranks.items() if process.host == first.host) if table else 0
    waits = bool(table and table.size > here and not (job.slurm_nodes and job.slurm_nodes.most == 1))
    if waits or len({process.host for process in job.processes}) > 1:
        if is_rank := first.program.launcher == "srun":
            job.set_step_option("ntasks-per-node", job.processes_per_host[first.host])
        else:
            _one_launcher_per_node(job)
        name = "the program" if is_rank else job.NAME
        summary = f"A batch script runs only on its first node, so {name} would not start on the others."
        yield LAUNCHER_CONFIG.on(first.host, summary, RELAUNCH)


def _copies(job: Launcher) -> Iterator[Finding]:
    if (copies := job.processes[0].origin.copies) > 1:
        _one_launcher_per_node(job)
        summary = f"srun starts {job.NAME} {copies} times on a node, and each starts all its ranks."
        is_ignored = job.processes[0].origin.step_options.get("ntasks-per-node") == "1"
        evidence = ("srun ignores --ntasks-per-node=1 if it is given or inherits more tasks than nodes.",)
        yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,), evidence if is_ignored else ())


def _idle_nodes(job: Launcher) -> Iterator[Finding]:
    first = job.processes[0]
    if job.left_out and job.is_single_node(first) and job.slurm_nodes and job.slurm_nodes.least > 1:
        summary = f"The job has {job.slurm_nodes} nodes, but {job.NAME} runs only on the first, and the rest stay idle."
        step = Step("Ask for one node, or start it on every node with srun and give it the job's size.")
        yield LAUNCHER_CONFIG.on(first.host, summary, step, severity="warning")


def _gaps(job: Launcher) -> Iterator[str]:
    first = job.processes[0]
    if first in job.members and 0 < job.gpu_count(first) < job.gpu_limit(first):
        yield f"the script asks for {job.gpu_limit(first)} GPUs on each node, and these nodes have fewer"
    if job.left_out and not first.origin.in_batch:
        yield f"the launch is for a single node, so it was checked only on {first.host}"


def _is_drawn_on_each_node(job: Launcher, process: Process, name: str) -> bool | None:
    """Return whether each node draws a random value for a setting, or None if that cannot be told."""
    if draws_in(job.settings(process)[name]):
        return len({tuple(draws_in(job.settings(item).get(name, ""))) for item in job.processes}) > 1
    source, written = source_of(process), job.find_setting(process, name)
    positions = source.depends_on(written, RANDOM) if source and written else []
    if not (positions or re.search(RANDOM, quoted(job.settings(process)[name]))):
        return False
    if process.origin.needs_script and not re.search(RANDOM, quoted(job.settings(process)[name])):
        # The draw may be in a branch that is not taken.
        return None
    if not process.origin.by_srun:
        return None if process.origin.by_ssh else not process.origin.in_batch
    return any(map(source.is_expanded_by_tasks, positions)) if source and positions else None


def random_values(job: Launcher) -> Iterator[Finding]:
    """Report a port or a job's ID that each node draws for itself."""
    first = job.processes[0]
    values = job.values[first]
    ports = [name for name in values.unknown if PORT in job.CHECKED[name] and name not in _OWN_PORTS]
    for name in (name for name in (*ports, *job.JOB_IDS) if name in values.keys() and not job.ignores(first, name)):  # noqa: SIM118
        if (drawn := _is_drawn_on_each_node(job, first, name)) is None:
            job.note_unknown(first, name)
        if not drawn:
            continue
        for process in job.processes:
            if name in job.JOB_IDS:
                job.set_value(process, name, unknown("$SLURM_JOB_ID") if process.origin.by_srun else "job")
            else:
                address, colon, _port = job.settings(job.corrected[process]).get(name, "").rpartition(":")
                job.set_value(process, name, f"{address}{colon}{MASTER_PORT}")
        job.unknowns.pop(name, None)
        summary = f"Each of {join_names(job.hosts)} draws its own {setting_name(name)}, so they never meet."
        yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,), (f"It is {job.describe_setting(first, name)}.",))


def rules(job: Launcher) -> Iterator[Finding]:
    if job.processes[0].pid is None:
        job.gaps += job.attempt(_gaps, job)
        yield from job.run_checks(_step_size, _missing_srun, _copies, _idle_nodes)
        yield from job.run_checks(random_values) if len({process.host for process in job.processes}) > 1 else ()
