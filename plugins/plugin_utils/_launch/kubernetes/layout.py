"""Apply the launchers' own rules to a job in pods, and check its replicas against its GPUs and ranks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._common.text import grouped, join_names, unique
from ..._config.manifest import gpus_of, has_gpus, is_gpu, resources_of
from ..._config.objects import field_of, items_of
from ..._findings.finding import Finding, Step
from ..._validation.diagnose.gpus import GPU_MISSING
from ..._validation.diagnose.interfaces import IFNAME_NOT_FABRIC
from ..launchers.accelerate import Accelerate
from ..launchers.launcher import MASTER_PORT, RELAUNCH, Endpoint, Launcher
from ..launchers.ranks import Fairseq, FromEnvironment
from ..launchers.torchrun import Torchrun
from ..launchers.unknown import UnknownLauncher
from ..process import identify_program
from ..rules import accelerate, command_line, mpirun, ranks, slurm, spelling, torchrun, values
from ..rules.faults import LAUNCHER_CONFIG, RANK_LAYOUT
from ..words import is_known, quoted, variables_in
from . import addresses
from .jobs import MpirunInPod
from .steps import hosts_of, place_of
from .view import PodsView

_MAY_BE_GPU = re.compile(r"(?i)^(nvidia|amd)\.com/|gpu")
_IDLES = re.compile(r"(\S*sh -\w*c )?(exec )?(\S*/)?(sleep \w+|tail -f /dev/null)\s*")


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


def _ssh_servers(job: MpirunInPod) -> Iterator[Finding]:
    """Check that a worker's own command, which replaces the controller's or the runtime's, starts sshd."""
    launcher = job.mounted.launcher
    if re.search(r"(?i)rsh_agent|ssh_agent|bootstrap.exec", json.dumps(launcher.container)):
        return
    for pods in grouped((pod.template.role, pod) for pod in job.mounted.hosts.values() if pod is not launcher).values():
        container = job.cluster.containers[pods[0].name]
        starts = [
            [item.get(key) for key in ("command", "args", "lifecycle")] for item in pods[0].template.spec["containers"]
        ]
        if not container.words or "ssh" in json.dumps([starts, container.files]):
            continue
        if pods[0].container.get("command") and _IDLES.fullmatch(" ".join(container.words)) and not starts[1:]:
            summary = f"In {place_of(pods)}, the command only waits and starts no sshd, so mpirun cannot log in."
            step = Step(f'In {place_of(pods)}, set `command: ["/usr/sbin/sshd", "-De"]`, with no `args`.')
            yield Finding(LAUNCHER_CONFIG, hosts_of(pods), summary, (step,))
        else:
            job.gaps.append(f"whether the command in {place_of(pods)} starts sshd for mpirun cannot be seen")


def _mpirun(job: MpirunInPod) -> Iterator[Finding]:
    yield from mpirun.layout_rules(job)
    yield from _ssh_servers(job)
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
        roles = {view.pods[host].template.role for host in job.hosts}
        for later, earlier in (pair for pair in view.workload.starts_after if roles.issuperset(pair)):
            summary = f"{later} starts only once {earlier} is complete, which waits for its ranks."
            step = Step(f"In the `dependsOn` of {later}, change the status of {earlier} from Complete to Ready.")
            yield Finding(RANK_LAYOUT, job.hosts, summary, (step,))


def _loopback(view: PodsView, job: Launcher) -> Iterator[Finding]:
    """Check that NCCL and Gloo are not told to use the loopback interface, which leads to no other pod."""
    for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME") if job.hosts[1:] else ():
        failing = []
        for process, environment in job.members.items():
            if "lo" not in (listed := environment.get(name, "").removeprefix("=").split(",")) or "^" in listed[0]:
                continue
            is_used = job.gpu_count(process) if name.startswith("NCCL") else job.gloo_reason(process)
            is_given = name in job.exported if isinstance(job, MpirunInPod) else not isinstance(job, UnknownLauncher)
            # Pods on the host network of one node share its loopback interface.
            if is_used and is_given and not listed[1:] and not view.pods[process.host].host_network:
                failing.append(process.host)
            else:
                job.gaps.append(f"{name} has lo, which fails if the job uses that library between nodes")
        if failing:
            summary = f"{name} selects the loopback interface, so the other pods cannot connect."
            yield Finding(IFNAME_NOT_FABRIC, unique(failing), summary, (Step(f"Set {name} to eth0."),))


def _own_values(view: PodsView, job: Launcher) -> Iterator[Finding]:
    """Check that all pods get the same port and ID, where only running them would tell the value."""
    if not job.processes_per_host.keys() - {(first := job.processes[0]).host}:
        return
    yield from slurm.random_values(job)
    given, container = job.settings(job.corrected[first]), view.containers[first.host]
    shared = container.variables.keys() - container.of_pod
    for name in (name for name in job.JOB_IDS if not is_known(given.get(name, "")) and not job.ignores(first, name)):
        is_computed = re.search(r"\$\(|`|\$\{\w+[^\w}]", quoted(given[name]))
        if (own := variables_in(given[name]) & container.of_pod) and not is_computed:
            for process in job.processes:
                job.set_value(process, name, "job")
            summary = f"--{name} has each pod's own {min(own)}, so the pods never meet."
            yield Finding(RANK_LAYOUT, job.hosts, summary, (RELAUNCH,))
        elif is_computed or variables_in(given[name]) - shared:
            job.note_unknown(first, name)


def _joined_words(view: PodsView, job: Launcher) -> Iterator[Finding]:
    """Report words that YAML has joined, so that the launcher or its program does not get them as options."""
    for process in {view.pods[process.host].template.role: process for process in reversed(job.processes)}.values():
        words, place = view.containers[process.host].words, place_of([view.pods[process.host]])
        escaped = (found[0] for word in process.argv if (found := re.match(r" [\w./-]+", word)))
        if any(f"\\{start}" in word for start in escaped for word in words):
            summary = f"In {place}, a backslash within a line makes the space after it part of the next argument."
            step = Step("Write the script after `|`, since `>` and quotes join its lines. Or remove the backslashes.")
            yield LAUNCHER_CONFIG.on(process.host, summary, step)
        elif job.GRAMMAR.has_script and not process.origin.lines:
            own = process.argv[: job.GRAMMAR.command_start(process) + 1]
            if names := [found[1] for word in own if (found := re.match(r"(--[\w-]+) ", word))]:
                summary = f"In {place}, {names[0]} and its value are one item of the list, which no shell splits."
                yield LAUNCHER_CONFIG.on(process.host, summary, Step("Join each option and its value with `=`."))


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


def _uncounted_gpus(view: PodsView, host: str) -> str:
    """Return what may give GPUs to a container that requests none by a known name, if anything does."""
    container = view.pods[host].container
    names = [name for name in resources_of(container) if _MAY_BE_GPU.search(name) and not is_gpu(name)]
    names += ["a resource claim"] * bool(field_of(container, "resources.claims", list))
    return "" if gpus_of(container) or not names else names[0]


def _gaps(view: PodsView, job: Launcher) -> Iterator[str]:
    yield from (note for process in job.processes for note in process.origin.unread)
    if any(process.origin.has_later_job for process in job.processes):
        yield "only the command's first job is checked"
    if any(sum(map(has_gpus, items_of(view.pods[host].template.spec, "containers"))) > 1 for host in job.hosts):
        yield "several containers of a pod have GPUs, and only one of them is checked"
    for source in unique(filter(None, (_uncounted_gpus(view, host) for host in job.hosts))):
        yield f"how many GPUs {source} gives is not known, so they are not compared with the ranks"
    least = field_of(view.manifest.job, "spec.runPolicy.schedulingPolicy.minAvailable", int)
    if least > len(view.pods):
        yield f"minAvailable is {least} for {len(view.pods)} pods, so none starts if the operator uses a gang scheduler"


def check_job(view: PodsView, job: Launcher) -> list[Finding]:
    """Return the findings about one job. The rules correct its commands, and add to its gaps."""
    findings = list(_joined_words(view, job)) or list(command_line.rules(job))
    if isinstance(job, MpirunInPod) and not job.knows_hosts:
        hosts = quoted(job.options.word("host") or job.options.word("hostfile"))
        job.gaps.append(f"mpirun's hosts in {hosts} are not the controller's workers, so its ranks are not checked")
    elif not any(finding.is_error for finding in findings):
        first = job.processes[0]
        program = identify_program(first.argv, first.environment)
        findings += job.run_checks(values.rules, partial(_own_values, view))
        if isinstance(job, Fairseq) and program and program.launcher != job.NAME:
            findings += job.attempt(_takes_one_gpu, job)
        else:
            findings += addresses.rules(view, job)
        findings += job.run_checks(spelling.rules, partial(_launcher_rules, view), partial(_loopback, view))
        findings += _replicas(view, job)
    job.gaps += (*_gaps(view, job), *job.unknown_gaps)
    return [
        _in_pods(view, job, finding)
        for finding in findings
        if finding.fault != GPU_MISSING or not all(_uncounted_gpus(view, host) for host in finding.hosts)
    ]
