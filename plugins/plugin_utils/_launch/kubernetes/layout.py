"""Apply the launchers' own rules to a job in pods, and check its replicas against its GPUs and ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._common.text import join_names, unique
from ..._config.objects import field_of
from ..._findings.finding import Finding, Step
from ..._validation.diagnose.gpus import GPU_MISSING
from ..launchers.accelerate import Accelerate
from ..launchers.launcher import MASTER_PORT, RELAUNCH, Endpoint, Launcher
from ..launchers.ranks import Fairseq, FromEnvironment
from ..launchers.torchrun import Torchrun
from ..launchers.unknown import UnknownLauncher
from ..process import identify_program
from ..rules import accelerate, command_line, mpirun, ranks, spelling, torchrun, values
from ..rules.faults import RANK_LAYOUT
from ..words import quoted
from . import addresses
from .jobs import MpirunInPod
from .steps import place_of
from .view import PodsView


def _takes_one_gpu(job: Fairseq) -> Iterator[Finding]:
    """Report fairseq with no init method, which then takes RANK and WORLD_SIZE as they are, and spawns nothing."""
    first = job.processes[0]
    own = first.environment
    port = job.values[first].get("MASTER_PORT", "")
    job.set_endpoint(Endpoint(own.get("MASTER_ADDR", job.store_host), int(port) if port.isdecimal() else MASTER_PORT))
    summary = (
        "Without --distributed-init-method, fairseq takes its rank and world size from RANK and WORLD_SIZE, and uses "
        f"only one of a pod's {job.gpu_count(first)} GPUs."
    )
    yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,))


def _from_environment(job: FromEnvironment) -> Iterator[Finding]:
    """Check a program with no launcher. If it has several GPUs, it may start ranks of its own."""
    gpus = [job.gpu_count(process) for process in job.processes]
    if max(gpus) > max(job.processes_per_host.values()):
        job.gaps.append(f"whether the program starts a rank for each of a pod's {max(gpus)} GPUs cannot be seen")
        if job.rank_table.size == sum(gpus):
            summary = f"WORLD_SIZE is {sum(gpus)}, but the pods start {len(gpus)} processes, each with one RANK."
            step = Step("Start the program with torchrun, unless it starts a rank for each GPU itself.")
            yield Finding(RANK_LAYOUT, job.hosts, summary, (step,), severity="warning")
            return
    yield from ranks.rules(job)


def _mpirun(job: MpirunInPod) -> Iterator[Finding]:
    yield from mpirun.layout_rules(job)
    if idle := [job.node_of[entry] for entry in job.slots if entry not in job.ranks_on]:
        summary = f"mpirun starts no rank on {join_names(idle)}."
        step = Step("Raise -np, or give the job fewer workers.")
        yield Finding(RANK_LAYOUT, tuple(idle), summary, (step,), severity="warning")
    if None in job.ranks_on.values():
        job.gaps.append("how many ranks mpirun puts in each pod is not known, so they are not compared with its GPUs")


def _torchrun(view: PodsView, job: Torchrun) -> Iterator[Finding]:
    yield from torchrun.layout_rules(job)
    for process, options in job.values.items():
        workers, gpus = options["nproc-per-node"], job.gpu_count(process)
        if workers.isdecimal() and int(workers) < gpus and job.processes_per_host[process.host] == 1:
            summary = f"In {place_of([view.pods[process.host]])}, torchrun starts {workers} workers for {gpus} GPUs."
            step = Step(f"Give it `--nproc_per_node {gpus}`, unless each worker uses several GPUs.")
            yield RANK_LAYOUT.on(process.host, summary, step, severity="warning")


def _launcher_rules(view: PodsView, job: Launcher) -> Iterator[Finding]:
    match job:
        case MpirunInPod():
            return _mpirun(job)
        case Torchrun():
            return _torchrun(view, job)
        case Accelerate():
            return accelerate.layout_rules(job)
        case FromEnvironment():
            return _from_environment(job)
        case Fairseq():
            return ranks.rules(job)
    return iter(())


def _replicas(view: PodsView, job: Launcher) -> Iterator[Finding]:
    if job.left_out:
        job.gaps.append("the launch is for a single pod, so only the first was checked")
        summary = f"{job.NAME} is started for a single node, so each of the pods trains alone."
        step = Step("If they are to be one job, give the launcher their number, each pod's index and the first's name.")
        hosts = unique(process.host for process in (*job.processes, *job.left_out))
        yield Finding(RANK_LAYOUT, hosts, summary, (step,), severity="warning")
    elif job.hosts[1:] and not isinstance(job, UnknownLauncher) and not job.known(_is_elastic, job):
        groups = unique(view.pods[host].group for host in job.hosts)
        for problem, fix in (view.workload.queued[group] for group in groups if group in view.workload.queued):
            yield Finding(RANK_LAYOUT, job.hosts, f"The Job {problem}, and those wait for the rest.", (Step(fix),))


def _is_elastic(job: Launcher) -> bool:
    return isinstance(job, Torchrun) and job.backend != "static" and ":" in job.majority("nnodes")


def _in_pods(view: PodsView, job: Launcher, finding: Finding) -> Finding:
    """Return a finding of the launchers' rules, with no step that only suits a node or a script's file."""
    if finding.fault == GPU_MISSING:
        place, most = place_of(view.pods[host] for host in finding.hosts), max(map(job.gpu_count, job.members)) or 1
        step = Step(f"In {place}, give the container a limit of {most} GPUs, and let no variable hide them.")
        return replace(finding, fix=(step,), scope="job")
    container = view.containers[finding.hosts[0]]
    kept = (item for item in container.unexpanded.items() if f"$({item[1]})" in finding.summary)
    evidence = [
        f"In {name}, $({other}) stays as it is, since only an earlier item of `env` is expanded."
        for name, other in kept
    ]
    if "will reject" in finding.summary and "'$" in finding.summary and not evidence:
        evidence.append("Kubernetes expands only $(NAME), and only for a variable that the container is given.")
    steps = (Step(step.text) if isinstance(step, Step) and step.command else step for step in finding.fix)
    return replace(finding, fix=tuple(steps), evidence=(*finding.evidence, *evidence), scope="job")


def _gaps(view: PodsView, job: Launcher) -> Iterator[str]:
    yield from (note for process in job.processes for note in process.origin.unread)
    if any(process.origin.has_later_job for process in job.processes):
        yield "only the command's first job is checked"
    if any(
        field_of(view.pods[host].container, "resources.claims", list) and not view.gpu_count(host, {})
        for host in job.hosts
    ):
        yield "how many GPUs a resource claim gives is not known, so they are not compared with the ranks"


def check_job(view: PodsView, job: Launcher) -> list[Finding]:
    """Return the findings about one job. The rules correct its commands, and add to its gaps."""
    findings = list(command_line.rules(job))
    if isinstance(job, MpirunInPod) and not job.knows_hosts:
        hosts = quoted(job.options.word("host") or job.options.word("hostfile"))
        job.gaps.append(f"mpirun's hosts in {hosts} are not the controller's workers, so its ranks are not checked")
    elif not any(finding.is_error for finding in findings):
        first = job.processes[0]
        program = identify_program(first.argv, first.environment)
        findings += job.run_checks(values.rules)
        if isinstance(job, Fairseq) and program and program.launcher != job.NAME:
            findings += job.attempt(_takes_one_gpu, job)
        else:
            findings += addresses.rules(view, job)
        findings += job.run_checks(spelling.rules, partial(_launcher_rules, view))
        findings += _replicas(view, job)
    job.gaps += (*_gaps(view, job), *job.unknown_gaps)
    return [_in_pods(view, job, finding) for finding in findings]
