"""Find a job's own pods by their labels, and read what has become of each. Nothing is created or changed."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from .._cluster.observations import Problem
from .._cluster.pods import PodView
from .._common.errors import SettingsError
from .._common.text import grouped, join_names, safe_repr, unique
from .._config.manifest import Object, has_gpus, main_container
from .._config.objects import name_of
from .._config.pod import KubeAccess, job_manifest, parse_access
from .._config.values import parse_text
from .kubectl import Kubectl
from .status import RESCHEDULE_S, condition, container_statuses, is_running, obstacle, pod_problem
from .view import view_of

_SLOWEST_START_S = 300
_INDEX = "batch.kubernetes.io/job-completion-index"


class Ending(NamedTuple):
    """How a pod's container has failed."""

    time: str
    status: int | None
    reason: str
    message: str = ""
    by_cluster: bool = False
    """The kubelet, the kernel or a controller has ended it, and not its own program."""
    container: str = ""


def _owner(pod: Object) -> Object:
    return next((item for item in pod["metadata"].get("ownerReferences", ()) if item.get("controller")), {})


@dataclass(frozen=True, eq=False)
class JobPod:
    item: Object
    events: Sequence[Object] = ()

    @cached_property
    def view(self) -> PodView:
        return view_of(self.item, main_container(self.item["spec"]))

    @property
    def name(self) -> str:
        return self.view.name

    @property
    def node(self) -> str:
        return str(self.item["spec"].get("nodeName", ""))

    @property
    def hostname(self) -> str:
        return self.node if self.view.host_network else str(self.item["spec"].get("hostname") or self.name[:63])

    @property
    def status(self) -> Object:
        return dict(self.item.get("status", {}))

    @property
    def has_gpus(self) -> bool:
        return has_gpus(main_container(self.item["spec"]))

    @property
    def is_running(self) -> bool:
        return self.status.get("phase") == "Running" and is_running(self.item, self.view.container)

    @property
    def containers(self) -> list[Object]:
        return container_statuses(self.item)

    @cached_property
    def ending(self) -> Ending | None:
        """The last failure of an init container, of the main one even if it runs again, or of what failed the pod."""
        spec, statuses, ending = self.item["spec"], {item["name"]: item for item in self.containers}, None
        blocking = (item["name"] for item in spec.get("initContainers", ()) if "restartPolicy" not in item)
        others = (item["name"] for item in spec["containers"] if self.status.get("phase") == "Failed")
        for item in filter(None, map(statuses.get, (*blocking, self.view.container, *others))):
            ended = item.get("state", {}).get("terminated") or item.get("lastState", {}).get("terminated") or {}
            if ended.get("exitCode"):
                reason, at = ended.get("reason", ""), ended.get("finishedAt") or ""
                by_cluster = reason in ("OOMKilled", "StartError", "ContainerStatusUnknown")
                ending = Ending(at, ended["exitCode"], reason, ended.get("message", ""), by_cluster, item["name"])
                break
        disruption = condition(self.item, "DisruptionTarget")
        cause = self.status if self.status.get("reason") else disruption if disruption.get("status") == "True" else {}
        if not cause:
            return ending
        at = disruption.get("lastTransitionTime") or (ending.time if ending else "")
        return Ending(at, ending.status if ending else None, cause.get("reason", ""), cause.get("message", ""), True)

    @cached_property
    def _obstacle(self) -> tuple[Problem, float]:
        if (scheduled := condition(self.item, "PodScheduled")).get("status") == "False":
            return pod_problem(
                "not_scheduled", re.split("no new claims|preemption:", scheduled.get("message", ""))[0]
            ), RESCHEDULE_S
        return obstacle(self.item, self.view, self.events)

    @property
    def is_pending(self) -> bool:
        return self.status.get("phase", "Pending") == "Pending" and not self.ending

    @property
    def waits_for(self) -> Problem:
        """What a pending pod waits for."""
        return self._obstacle[0]

    @property
    def is_stuck(self) -> bool:
        """Whether it has been pending for longer than its obstacle may last by chance."""
        created = datetime.fromisoformat(self.item["metadata"]["creationTimestamp"].replace("Z", "+00:00"))
        return self.is_pending and time.time() - created.timestamp() >= min(self._obstacle[1], _SLOWEST_START_S)


class Shortfall(NamedTuple):
    """A controller that has fewer pods than its job needs."""

    owner: str
    found: int
    wanted: int
    refusal: str
    """The last event on a pod that it could not create."""


@dataclass(frozen=True)
class JobPods:
    selector: str
    access: KubeAccess
    pods: tuple[JobPod, ...]
    shortfalls: tuple[Shortfall, ...] = ()
    notes: tuple[str, ...] = ()
    has_manifest: bool = False
    """Whether `fabric_job_pod` is set."""

    @property
    def training(self) -> tuple[JobPod, ...]:
        """The pods that have ranks, as opposed to a launcher."""
        return tuple(pod for pod in self.pods if pod.has_gpus) or self.pods

    @property
    def nodes(self) -> tuple[str, ...]:
        return unique(pod.node for pod in self.training if pod.node)

    @property
    def template(self) -> Object:
        """A manifest of one of the pods."""
        pod = self.training[-1].item
        metadata = {key: pod["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}

    @cached_property
    def replaced(self) -> frozenset[JobPod]:
        """The failed pods in whose place their controller has made others."""

        def place(pod: JobPod) -> tuple[Any, ...]:
            return _owner(pod.item).get("uid", pod.name), pod.item["metadata"].get("annotations", {}).get(_INDEX)

        created = grouped((place(pod), pod.item["metadata"]["creationTimestamp"]) for pod in self.pods)
        failed = (pod for pod in self.pods if pod.status.get("phase") == "Failed")
        return frozenset(
            pod
            for pod in failed
            if (last := max(created[place(pod)])) > pod.item["metadata"]["creationTimestamp"]
            and (place(pod)[1] or (pod.ending and last >= pod.ending.time))
        )


def _wanted(pod: Object, job: Object | None) -> int:
    """Return how many pods the controller should have, by its Job or else by what Kubeflow tells torchrun."""
    if job:
        spec = job["spec"]
        return (
            0
            if spec.get("suspend") or job.get("status", {}).get("succeeded")
            else int(min(spec["parallelism"], spec.get("completions", spec["parallelism"])))
        )
    variables = {item["name"]: item.get("value", "") for item in main_container(pod["spec"]).get("env", ())}
    nodes = variables.get("PET_NNODES", "").partition(":")[0]
    return int(nodes) if nodes.isdecimal() and _owner(pod)["kind"] != "Job" else 0


def _of_controllers(kubectl: Kubectl, pods: list[Object], events: dict[str, list[Object]]) -> Iterator[Shortfall | str]:
    """Yield what the pods' controllers lack, and notes on pods that are gone or were not selected."""
    owned = grouped((_owner(pod)["uid"], pod) for pod in pods if _owner(pod))
    jobs = {item["metadata"]["uid"]: item for item in (kubectl.optional_items("jobs") if owned else None) or ()}
    everyone = None
    for uid, own in owned.items():
        title, job = f"{_owner(own[0])['kind']} {_owner(own[0])['name']}", jobs.get(uid)
        if len(own) >= (wanted := _wanted(own[0], job)):
            continue
        everyone = everyone or grouped((_owner(item).get("uid"), item) for item in kubectl.items("pods"))
        found, failure = len(everyone[uid]), condition(job or {}, "Failed") or condition(job or {}, "FailureTarget")
        refusals = [item for item in events[uid] if str(item.get("reason")).startswith("FailedCreate")]
        if found > len(own):
            yield f"the selector leaves out {found - len(own)} of the pods of {title}"
        if found < wanted and (failure or not (refusals or all(JobPod(pod).is_running for pod in own))):
            why = f" has failed ({failure.get('reason')}), and" if failure else ""
            yield f"{title}{why} has only {found} of its {wanted} pods left, so the logs of the others are gone"
        elif found < wanted:
            last = max(refusals, key=lambda item: str(item.get("lastTimestamp")), default={})
            yield Shortfall(title, found, wanted, pod_problem("not_admitted", last.get("message", "")).message)


def _dead_sidecars(pods: Sequence[JobPod]) -> Iterator[str]:
    """Yield a note on each container that has failed beside a main container that still runs."""
    ended = (
        ((item["name"], status), pod.name)
        for pod in pods
        for item in pod.containers
        if pod.is_running and (status := item.get("state", {}).get("terminated", {}).get("exitCode"))
    )
    for (container, status), names in grouped(ended).items():
        yield f"the container {container} of {join_names(names)} has ended with exit status {status}"


def find_pods(name: str, selector: Any, variables: Mapping[str, Any]) -> JobPods:
    """Return the pods that match a label selector. `name` is the option or variable that gave it."""
    # An empty selector would match every pod of the namespace.
    selector = parse_text(name, selector, r".*\w.*", "a label selector, such as job-name=train")
    manifest = job_manifest(variables) if variables.get("fabric_job_pod") else None
    access = parse_access(variables, manifest.namespace if manifest else "")
    kubectl = Kubectl(access)
    if not (items := kubectl.items("pods", f"--selector={selector}")):
        where = f"the namespace {access.namespace}" if access.namespace else "the namespace of kubectl's context"
        advice = "`kubectl get pods --show-labels` lists the pods, and fabric_kube_namespace sets the namespace."
        for job in kubectl.optional_items("jobs", f"--selector={selector}") or ():
            if failure := condition(job, "Failed"):
                advice = f"The Job {name_of(job)} has failed ({failure.get('reason')}), and its pods' logs are gone."
        raise SettingsError(f"No pod in {where} has the labels {safe_repr(selector)}. {advice}")
    listed = kubectl.optional_items("events", "--field-selector=type=Warning")
    events = grouped((item["involvedObject"].get("uid"), item) for item in listed or ())
    pods = tuple(JobPod(item, events[item["metadata"]["uid"]]) for item in items)
    said = [*_of_controllers(kubectl, items, events), *(["events may not be listed"] if listed is None else [])]
    notes = (*(item for item in said if isinstance(item, str)), *_dead_sidecars(pods))
    shortfalls = tuple(item for item in said if isinstance(item, Shortfall))
    return JobPods(selector, access, pods, shortfalls, notes, bool(manifest))
