"""Findings about a job's own pods, and what makes the other findings of inspect and explain true for pods."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from .._cluster.commands import repeat_command
from .._cluster.observations import Invocation
from .._common.command import command
from .._common.ranges import fold_names
from .._common.text import grouped, join_names, unique
from .._config.pod import KubeAccess
from .._findings.finding import MAX_EVIDENCE, Finding, Provision, Step
from .._pods.job_pods import Ending, JobPod, JobPods
from .._pods.status import pod_problem
from .._validation.diagnose import pod_start
from .rules.faults import JOB_CRASHED, RANK_LAYOUT

_SIGNALS = {128 + item.value: f" ({item.name})" for item in signal.Signals}
_NOT_STARTED = {
    "not_scheduled": (
        pod_start.POD_UNSCHEDULABLE,
        "Free or add the nodes that it needs, or change its requests, tolerations or number of replicas.",
    ),
    "not_pulled": (pod_start.POD_IMAGE_UNAVAILABLE, pod_start.POD_IMAGE_UNAVAILABLE.fix),
}
_AFTER = {
    "OOMKilled": "Raise the container's memory limit, or use less. A /dev/shm in memory counts towards it.",
    "Evicted": "Request as much of that as the pod uses, within a limit that allows it.",
    "StartError": "Correct the container's command, or what else the message names.",
    "DeadlineExceeded": "If the job was still training, raise activeDeadlineSeconds. If it had gone quiet, have "
    "Railyard inspect the next run while it hangs.",
    "PreemptionByScheduler": "Resume from a checkpoint, or give the job a higher priority class.",
}


def _how_it_ended(ending: Ending) -> str:
    status = f"exit status {ending.status}{_SIGNALS.get(ending.status, '')}" if ending.status else ""
    # A program's own termination message may be the end of its log, which is read with the rest.
    said = pod_problem("probe_ended", f"{ending.reason} {ending.message}".strip().replace(" ", ": ", 1)).message
    return ", ".join(filter(None, [said if ending.by_cluster else "", status]))


def state_of(pod: JobPod) -> str:
    """Return a clause on where the pod is, and on what has become of it."""
    who = f"the pod {pod.name}" + (f" on {pod.node}" if pod.node else "")
    if pod.is_pending:
        return f"{who} is Pending ({pod.waits_for.message})"
    if not (ending := pod.ending):
        if pod.is_running:
            return f"the pod {pod.name} runs on {pod.node}"
        return f"{who} {'is being deleted' if 'deletionTimestamp' in pod.item['metadata'] else 'has completed'}"
    who = who if ending.container in ("", pod.view.container) else f"the container {ending.container} of {who}"
    again = ", and runs again" if pod.is_running else ""
    return f"{who} ended{f' at {ending.time}' if ending.time else ''} with {_how_it_ended(ending)}{again}"


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def unstarted(job: JobPods) -> Iterator[Finding]:
    """Yield a finding for the pods that cannot start, and for those that were never made."""
    waiting = tuple(pod.name for pod in job.pods if pod.is_running)
    for problem, pods in grouped((pod.waits_for, pod.name) for pod in job.pods if pod.is_stuck).items():
        fault, fix = _NOT_STARTED.get(str(problem.cause), (pod_start.POD_NOT_STARTED, pod_start.POD_NOT_STARTED.fix))
        summary = (
            f"The job waits for {join_names(pods)}, which {'are' if pods[1:] else 'is'} Pending: {problem.message}."
        )
        yield Finding(fault, tuple(pods), summary, (Step(fix),), affected=waiting)
    for owner, found, wanted, refusal in job.shortfalls:
        summary = f"{owner} has only {found} of its {wanted} pods" + (f": {refusal}." if refusal else ".")
        fault = pod_start.POD_NOT_ADMITTED if refusal else RANK_LAYOUT
        fix = fault.fix if refusal else f"See with `kubectl describe` why {owner} has not made the others."
        yield Finding(fault, (owner.replace(" ", "/"),), summary, (Step(fix),), affected=waiting)


def first_failed(pods: Iterable[JobPod]) -> list[JobPod]:
    """Return the pods that have failed, the likeliest cause first. Times have only whole seconds."""
    endings = {pod: pod.ending for pod in pods if pod.ending}
    return sorted(endings, key=lambda pod: (endings[pod].time, not endings[pod].by_cluster))


def crashed(pod: JobPod, advice: str) -> Finding:
    """Return the finding for a pod that has failed. `advice` is the fix if the pod's status suggests none."""
    assert pod.ending
    if pod.ending.by_cluster:
        advice = _AFTER.get(pod.ending.reason, "Start the job again once that is over, from its last checkpoint.")
    return JOB_CRASHED.on(pod.name, as_sentence(state_of(pod)), Step(advice))


def validation(job: JobPods, invocation: Invocation) -> Step:
    """Return the step that validates the job's nodes in probe pods."""
    text = "Validate the job's nodes in pods like the job's, to find the cause, the node and the exact fix."
    if not job.nodes:
        return Step(text)
    holds_gpus = any(pod.status.get("phase") in ("Pending", "Running") for pod in job.training)
    options = ["-e", "fabric_job_context=pod", *(() if job.has_manifest else ("-e", "fabric_job_pod=MANIFEST"))]
    text += " Delete the job first, since its pods hold the GPUs." * holds_gpus
    if invocation.is_railyard and not holds_gpus:
        return Step(text, repeat_command(invocation, "--pods", job.selector), "controller")
    text += "" if job.has_manifest else " Put the path of its manifest in place of MANIFEST."
    if invocation.is_railyard:
        return Step(text, repeat_command(invocation, "--nodes", fold_names(job.nodes), *options), "controller")
    # The user's inventory may have other names for the Nodes, and other nodes.
    own = [
        word
        for before, word in zip(("", *invocation.command), invocation.command, strict=False)
        if "-i" not in (before, word)
    ]
    nodes = ("-i", f"{','.join(job.nodes)},", "-e", "fabric_group=all")
    return Step(text, command(*own, *nodes, invocation.validate, *options), "controller")


def _step_for_pods(step: Step | Provision, pods: dict[str, JobPod], access: KubeAccess) -> Iterator[Step]:
    if isinstance(step, Provision):
        yield Step(step.text, for_admin=True)
    elif not (step.command and (pod := pods.get(step.run_on or ""))):
        yield step
    elif step.user:
        target = (pod.name, f"--container={pod.view.container}", "--", "sh", "-c", step.command)
        yield Step(step.text, command("kubectl", *access.options, "exec", *target), "controller", step.disruptive)
    elif step.for_admin:
        # Only a pod on the node's network has the node's names for its interfaces.
        yield replace(step, run_on=pod.node) if pod.view.host_network else Step(step.text, for_admin=True)


def _pods_by_name(job: JobPods) -> dict[str, list[JobPod]]:
    """Return the pods that each name or address in a finding may stand for."""
    names = ((name, pod) for pod in job.pods for name in {pod.name, pod.hostname, pod.status.get("podIP")} if name)
    return grouped(names)


def on_nodes(job: JobPods, findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings with the Nodes in place of their pods, and with steps that need no login on a node."""
    known, by_name = _pods_by_name(job), {pod.name: pod for pod in job.pods}

    def pods_of(name: str) -> list[JobPod]:
        # A log's name starts with its pod's, and a name in the cluster's DNS with its host name.
        return known[name] or known[name.partition("/")[0]] or known[name.partition(".")[0]]

    def nodes_of(names: Iterable[str]) -> tuple[str, ...]:
        return unique(node for name in names for node in [pod.node or pod.name for pod in pods_of(name)] or [name])

    def moved(finding: Finding) -> Finding:
        hosts, blamed = nodes_of(finding.hosts), unique(pod for name in finding.hosts for pod in pods_of(name))
        states = (as_sentence(state_of(pod)) for pod in blamed[:MAX_EVIDENCE] if pod.node)
        return replace(
            finding,
            hosts=hosts,
            affected=tuple(node for node in nodes_of(finding.affected) if node not in hosts),
            evidence=tuple(line for line in unique((*finding.evidence, *states)) if line != finding.summary),
            fix=tuple(new for step in finding.fix for new in _step_for_pods(step, by_name, job.access)),
        )

    return list(map(moved, findings))
