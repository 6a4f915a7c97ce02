"""Tell from a pod's status and events why it does not run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...module_utils._common.redaction import redact
from ...module_utils._model.operation import ProblemCause
from .._cluster.observations import Problem
from .._cluster.pods import PodView
from .._common.text import join_names
from .._config.manifest import Object, is_gpu
from .probe import RUN_LABEL

_RETRY_S = 15
"""The kubelet tries a pull, a mount and a pod's network again within this time."""
RESCHEDULE_S = 3
# The pod's affinity rules out all other nodes, which the scheduler mentions too.
_OTHER_NODES = r"\d+ node\(s\) didn't satisfy plugin\(s\) \[NodeAffinity\]"
_NOISE = re.compile(rf"{_OTHER_NODES}, |, {_OTHER_NODES}| no new claims.*")
_MAX_MESSAGE = 800


class Obstacle(NamedTuple):
    problem: Problem
    patience_s: float = 0
    """How long it may last and still go away by itself."""


def pod_problem(cause: ProblemCause, message: str) -> Problem:
    return Problem("pod", redact(" ".join(message.split()))[:_MAX_MESSAGE].rstrip("."), cause)


def container_statuses(pod: Object) -> list[Object]:
    """Return the status of each container, the init containers first."""
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _states(pod: Object) -> dict[str, Object]:
    return {item["name"]: item.get("state", {}) for item in container_statuses(pod)}


def _container_state(pod: Object, container: str) -> Object:
    return _states(pod).get(container, {})


def _waiting(pod: Object, container: str) -> tuple[str, Object]:
    """Return the container that the pod waits for, and why. It is the given one unless only another is held up."""
    waiting = {name: state["waiting"] for name, state in _states(pod).items() if "waiting" in state}
    held_up = [name for name in waiting if waiting[name].get("reason") not in ("PodInitializing", "ContainerCreating")]
    name = held_up[0] if held_up and container not in held_up else container
    return name, waiting.get(name, {})


def is_running(pod: Object, container: str) -> bool:
    return "running" in _container_state(pod, container) and "deletionTimestamp" not in pod["metadata"]


def has_succeeded(pod: Object, container: str) -> bool:
    return bool(_container_state(pod, container).get("terminated", {}).get("exitCode") == 0)


def condition(item: Object, kind: str) -> Object:
    """Return one condition of a Pod, a Job or a Node, or an empty one."""
    return next((entry for entry in item.get("status", {}).get("conditions", ()) if entry["type"] == kind), {})


def _said(status: Object) -> str:
    return ": ".join(str(status[key]) for key in ("reason", "message") if status.get(key))


def _unscheduled(message: str, view: PodView) -> Problem:
    """Return that the node is busy if other pods are in the way, and otherwise what the scheduler said."""
    reasons, _, preemption = message.partition("preemption:")
    if "existing pods anti-affinity" in reasons:
        return Problem("busy", "busy with a pod whose anti-affinity keeps others of the job away")
    taken, could_fit = [name.rstrip(".") for name in re.findall(r"Insufficient ([\w./-]+)", reasons)], view.fits_node
    if could_fit is None:
        # Newer schedulers look for pods to evict only on a node that has enough in all.
        is_hopeless = re.fullmatch(r"[^:]*: \d+ Preemption is not helpful for scheduling\.*", preemption.strip())
        # Another device is more often misnamed than taken.
        could_fit = not is_hopeless and any(is_gpu(name) or "/" not in name for name in taken)
    if not (taken and could_fit):
        # Newer schedulers do not name the taint.
        taints = " and ".join(f"taint {{{taint}}}" for taint in view.taints) or "taint(s)"
        return pod_problem("not_scheduled", f"FailedScheduling: {_NOISE.sub('', reasons).replace('taint(s)', taints)}")
    doubt = " or does not offer it, which only the right to list Nodes would tell" * (view.node_resources is None)
    return Problem("busy", f"busy with pods that have its {join_names(taken)}{doubt}")


def why_ended(pod: Object | None, container: str) -> Problem | None:
    """Return why a pod has ended or is gone, or None if it has not."""
    if not pod:
        return pod_problem("probe_ended", "the pod was deleted")
    status, state = pod.get("status", {}), _container_state(pod, container).get("terminated")
    disruption = condition(pod, "DisruptionTarget")
    if disruption.get("reason") == "PreemptionByScheduler" or str(status.get("reason")).startswith("OutOf"):
        return Problem("busy", "busy with a pod that has taken the probe's place")
    if status.get("phase") == "Failed" and status.get("reason"):
        return pod_problem("probe_ended", _said(status))
    if status.get("phase") == "Failed" and not state:
        # An init container has failed.
        state = next((it["terminated"] for it in _states(pod).values() if it.get("terminated", {}).get("exitCode")), {})
    if "deletionTimestamp" in pod["metadata"]:
        return pod_problem("probe_ended", _said(disruption) or "the pod was deleted")
    return pod_problem("probe_ended", f"{_said(state)} (exit status {state.get('exitCode')})") if state else None


def _time(event: Object) -> tuple[str, str]:
    """Return a key that puts events in order. A name ends in the time at which its event was first seen."""
    return str(event.get("lastTimestamp") or event.get("eventTime"))[:19], event["metadata"]["name"]


def obstacle(pod: Object | None, view: PodView, events: Sequence[Object]) -> Obstacle:
    """Return what keeps a pod from running. If nothing does, it is only slow."""
    if (ended := why_ended(pod, view.container)) or not pod:
        assert ended
        return Obstacle(pod_problem("not_started", ended.message) if ended.kind == "pod" else ended)
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        return Obstacle(_unscheduled(scheduled.get("message", ""), view), RESCHEDULE_S)
    (name, waiting), ordered = _waiting(pod, view.container), sorted(events, key=_time)
    # A probe's other containers have the main one's image and security context.
    whose = (
        "" if name == view.container or RUN_LABEL in pod["metadata"].get("labels", ()) else f"its container {name}: "
    )
    if "Image" in (reason := waiting.get("reason", "")):
        failures = [item for item in ordered if str(item.get("message")).startswith("Failed to pull")]
        problem = pod_problem("not_pulled", whose + _said(failures[-1] if failures else waiting))
        return Obstacle(problem, _RETRY_S if reason in ("ErrImagePull", "ImagePullBackOff") else 0)
    if reason.endswith("Error"):
        return Obstacle(pod_problem("not_started", whose + _said(waiting)), RESCHEDULE_S)
    # These warnings do not stop a pod, and the scheduler's are out of date once it has a node.
    ordered = [item for item in ordered if not re.search(r"DNS|PullSecret|Schedul", item.get("reason", ""))]
    if ordered and ordered[-1].get("type") == "Warning":
        return Obstacle(pod_problem("not_started", _said(ordered[-1])), _RETRY_S)
    if reason == "PodInitializing" and (running := [key for key, it in _states(pod).items() if "running" in it]):
        return Obstacle(pod_problem("slow_start", f"it waits for its init container {running[-1]}"), float("inf"))
    silent = "its kubelet has not reported on it" if scheduled else f"{pod['spec']['schedulerName']} has not placed it"
    return Obstacle(pod_problem("slow_start", _said(ordered[-1]) if ordered else reason or silent), float("inf"))
