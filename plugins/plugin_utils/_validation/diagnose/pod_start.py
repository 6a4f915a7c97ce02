"""Probe pods that did not start, or were lost. None of these findings shows that the node is unfit for other pods."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._cluster.observations import Problem
from ..._cluster.pods import PodView
from ..._common.text import join_names
from ..._config.manifest import is_gpu
from ..._contexts.pod import Pod
from ..._findings.finding import Finding, Provision, Step, outage_fault

_job_fault = partial(outage_fault, scope="job")

POD_NOT_ADMITTED = _job_fault(
    "pod-not-admitted",
    meaning="The API server refuses the job's pod: it is invalid, or against Pod Security, a quota or another policy.",
    fix="Change what the refusal names, or use a namespace that allows it.",
)
POD_UNSCHEDULABLE = _job_fault(
    "pod-unschedulable",
    meaning="The scheduler cannot put the job's pod on the node. A node whose GPUs are taken is only deferred.",
    fix="Tolerate the taint, request what the node offers, or leave the node out.",
)
POD_IMAGE_UNAVAILABLE = _job_fault(
    "pod-image-unavailable",
    meaning="The node cannot pull the image of the job's pod.",
    fix="Correct the image's name or `imagePullSecrets`, or give the node access to the registry.",
)
POD_NOT_STARTED = _job_fault(
    "pod-not-started",
    meaning="The job's pod has a node, but its volumes, network or container cannot be set up, or take too long.",
    fix="Create or change what the pod's event names.",
)
POD_LOST = _job_fault(
    "pod-lost",
    meaning="The probe pod has no Python 3.8 or later, has ended during the run, or `kubectl exec` cannot reach it.",
    fix="Set `fabric_job_python`, raise the pod's memory limit, or see the node's kubelet.",
)

_TAINT = re.compile(r"taint \{([\w./-]+): ?([\w.-]*)\}")
_NOT_READY = r"taint \{node\.[\w.]*kubernetes\.io/|kubelet has not"
_PLUGINS = Provision("Deploy the device plugins, and check them.", "kubernetes", variable="device_plugins_mode=apply")
_LEAVE_OUT = "If the job is not meant for this node, leave the node out."
_ADVICE = (
    (r"violates PodSecurity", "Change what it names, or use a namespace whose Pod Security level allows that. "
     "The node's network, a hostPath and IPC_LOCK each need `privileged`."),
    (r"cannot unmarshal (number|bool)", "Put each number and boolean in quotes where it is the value of a variable, a "
     "label or an annotation."),
    (r"exceeded quota", "Validate fewer nodes at a time, or have the namespace's quota raised."),
    (r"(?i)(secret|configmap|persistentvolumeclaim|serviceaccount) \S+ not found",
     "Create that object in the namespace. Of the manifest's objects, validation copies only ConfigMaps."),
    (r"affinity/selector|\[NodeAffinity\]",
     "Use the name that `kubectl get nodes` shows, and match the manifest's nodeSelector and affinity to the node's "
     f"labels. {_LEAVE_OUT}"),
    (_NOT_READY, "See why the node is not ready with `kubectl describe node`."),
    (r"untolerated taint", f"Ask whether the node is ready, and which toleration its taints need. {_LEAVE_OUT}"),
    (r"Insufficient", f"Request less of that, or wait until other pods free it. {_LEAVE_OUT}"),
    (r"/bin/sh|status 127", "The probe needs /bin/sh and sleep. Add them to the image."),
    (r"OOMKilled", "Raise the container's memory limit."),
    (r"(?i)sandbox", "Correct the pod's networks annotation, or see the node's CNI plugin and runtime."),
)  # fmt: skip
_OTHERWISE = {
    "not_admitted": "Change what the API server names in the manifest.",
    "no_node": "Use the name that `kubectl get nodes` shows, or give that in the host's fabric_scheduler_node.",
    "not_pulled": "Correct the image's name and tag. A private registry needs imagePullSecrets, and every node must "
    "be able to reach it.",
    "slow_start": "If pulling the image takes longer than that, raise validate_startup_timeout.",
    "no_python": "The probe needs Python. Set fabric_job_python to its path in the image, or add python3 to the image.",
    "node_lost": "See whether the node is Ready, and whether the API server can reach its kubelet.",
}
_FAULTS = {
    "not_admitted": (POD_NOT_ADMITTED, "The API server refuses the job's pod for {node}"),
    "no_node": (POD_UNSCHEDULABLE, "The job's pod cannot be scheduled on {node}"),
    "not_scheduled": (POD_UNSCHEDULABLE, "The job's pod cannot be scheduled on {node}"),
    "not_pulled": (POD_IMAGE_UNAVAILABLE, "{node} cannot pull {image}"),
    "not_started": (POD_NOT_STARTED, "The job's pod does not start on {node}"),
    "slow_start": (POD_NOT_STARTED, "The job's pod has not started on {node} in time"),
    "no_python": (POD_LOST, "The probe cannot run in {image} on {node}"),
}


def _missing_resources(pod: Pod, message: str) -> dict[str, int]:
    """Return how many the node offers of each device of which the pod needs more."""
    view = pod.view
    offered = {name: (view.node_resources or {}).get(name, 0) for name in view.resources}
    wanted = {name: count for name, count in view.resources.items() if f"Insufficient {name}" in message}
    return {name: offered[name] for name, count in wanted.items() if offered[name] < count}


def _resource_steps(pod: Pod, name: str, offered: int) -> Iterator[Step | Provision]:
    others = [] if is_gpu(name) else [item for item in pod.view.rdma_offered if item not in pod.view.resources]
    if offered:
        yield Step(f"If the node should have more {name}, see its device plugin's log. If not, request {offered}.")
    elif len(others) == 1:
        resources = {"limits": {name: None, others[0]: pod.view.resources[name]}, "requests": {name: None}}
        yield pod.patch(f"Request {others[0]}, which the node offers, in place of {name}.", {"resources": resources})
    else:
        yield Step(f"Request {join_names(others) or 'a resource that `kubectl describe node` lists'} instead, or else:")
        yield _PLUGINS


def _steps(pod: Pod, problem: Problem) -> Iterator[Step | Provision]:
    view, message = pod.view, problem.message
    needed = [it.resource for name in view.networks for it in view.attachments if it.name == name and it.resource]
    if (taints := dict(_TAINT.findall(message))) and not re.search(_NOT_READY, message):
        added = (
            {"key": key, **({"value": value} if value else {"operator": "Exists"})} for key, value in taints.items()
        )
        text = f"If the job is meant for this node, tolerate {join_names(list(taints))}. If not, leave the node out."
        yield pod.patch(text, tolerations=[*json.loads(view.tolerations), *added])
    elif missing := _missing_resources(pod, message):
        for name, offered in missing.items():
            yield from _resource_steps(pod, name, offered)
    elif "sandbox" in message.lower() and (unrequested := [name for name in needed if name not in view.resources]):
        for name in dict.fromkeys(unrequested):
            yield pod.request(f"Request {name}, from which the pod's network is made.", name, needed.count(name))
    else:
        advice = (text for pattern, text in _ADVICE if re.search(pattern, message))
        yield Step(next(advice, _OTHERWISE.get(str(problem.cause), "Correct what that names, and validate again.")))


def finding(node: str, view: PodView, problem: Problem) -> Finding:
    """Return the finding for a node whose pod did not start, or was lost."""
    fault, what = _FAULTS.get(str(problem.cause), (POD_LOST, "The probe pod on {node} was lost"))
    pod, message = Pod(view), problem.message.rstrip(".")
    summary = f"{what.format(node=node, image=view.image)}: {message}{'' if message.endswith('?') else '.'}"
    found = fault.on(node, summary, *_steps(pod, problem))
    if view.node_resources is None:
        return found
    lacking = _missing_resources(pod, message).items()
    return replace(
        found,
        evidence=tuple(
            f"{node} offers {n} {name}, and the pod requests {view.resources[name]}." for name, n in lacking
        ),
    )
