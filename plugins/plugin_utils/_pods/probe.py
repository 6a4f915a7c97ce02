"""Make the objects of one validation: a probe pod for each node, what those need, and the Job that owns them all."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable

from .._cluster.controllers.kinds import workload_of
from .._config.manifest import Manifest, Object, PodTemplate
from .._config.objects import field_of
from .assignment import REQUIRED
from .copies import using_copies

RUN_LABEL = "railyard.fabric/run"
PRIORITY_CLASS = "railyard-probe"

# These tie a pod to the job's controller or to its gang, or describe a pod that has run.
_OF_THE_JOB = re.compile(
    r"pod-?group|group-name|job-name|controller-|pod-template-hash|networks?-status|cni\.projectcalico\.org/(pod|cont)"
    r"|(batch|apps|statefulset)\.kubernetes\.io/|training\.kubeflow\.org/|jobset\.sigs\.k8s\.io/|last-applied"
)
_OF_A_POD_THAT_RAN = ("ephemeralContainers", "nodeName", "priority", "preemptionPolicy", "overhead")
_DROPPED_FROM_POD = (
    *_OF_A_POD_THAT_RAN,
    *("schedulingGates", "topologySpreadConstraints", "priorityClassName", "hostnameOverride"),
)
_DROPPED_FROM_CONTAINER = (
    *("args", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe"),
    *("ports", "stdin", "stdinOnce", "tty", "restartPolicy", "restartPolicyRules"),
)
# A node that was cordoned for a fault has to pass before it is uncordoned.
_CORDONED = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}


def _without(fields: Object, keys: Iterable[str]) -> Object:
    return {key: value for key, value in fields.items() if key not in keys and value is not None}


def _own(fields: Object | None) -> Object:
    return {key: value for key, value in (fields or {}).items() if not _OF_THE_JOB.search(key)}


def own_labels(template: PodTemplate) -> Object:
    return _own(template.metadata.get("labels"))


def _labels(template: PodTemplate, services: Iterable[Object]) -> Object:
    """Return the job's labels, by which network policies apply, except those that would bring a Service's traffic.

    A probe is never ready, so only a Service that ignores readiness would send it any.
    """
    labels, specs = own_labels(template), (service["spec"] for service in services)
    selectors = (spec.get("selector") or {} for spec in specs if spec.get("publishNotReadyAddresses"))
    return _without(labels, {key for selector in selectors if selector.items() <= labels.items() for key in selector})


def _variables(container: Object, metadata: Object) -> list[Object]:
    """Return the container's variables, with the first pod's index in those that a controller would fill in."""

    def is_unset(item: Object) -> bool:
        key = re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", field_of(item, "valueFrom.fieldRef.fieldPath", str))
        return bool(key and key[2] not in metadata.get(key[1], ()))

    given = [{"name": item["name"], "value": "0"} if is_unset(item) else item for item in container.get("env") or ()]
    paths = (str(mount.get("subPathExpr")) for mount in container.get("volumeMounts") or ())
    used = {name for path in paths for name in re.findall(r"\$\((\w+)\)", path)} - {item["name"] for item in given}
    return [*given, *({"name": name, "value": "0"} for name in sorted(used))]


def _volumes(template: PodTemplate, manifest: Manifest, containers: Iterable[Object]) -> list[Object]:
    """Return the volumes that the containers use. A claim that a StatefulSet would make becomes an empty directory."""
    mounts = (item for it in containers for key in ("volumeMounts", "volumeDevices") for item in it.get(key) or ())
    used, volumes = {item.get("name") for item in mounts}, template.spec.get("volumes") or []
    claimed = sorted(map(str, used - {volume["name"] for volume in volumes})) if manifest.kind == "StatefulSet" else ()
    return [*(item for item in volumes if item["name"] in used), *({"name": name, "emptyDir": {}} for name in claimed)]


def job_template(template: PodTemplate, manifest: Manifest) -> Object:
    """Return the job's whole template, to ask the API server whether it would admit that."""
    containers = (*(template.spec.get("initContainers") or ()), *template.spec["containers"])
    own = {"volumes": _volumes(template, manifest, containers), "restartPolicy": "Never"}
    metadata = {key: _own(template.metadata.get(key)) for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": _without(template.spec, _OF_A_POD_THAT_RAN) | own}


def _stand_ins(containers: Iterable[Object], main: Object, is_init: bool) -> list[Object]:
    """Return containers that do nothing, but request what these do, so that the scheduler must find room for all."""
    shared = {key: main[key] for key in ("image", "imagePullPolicy", "securityContext", "command") if key in main}
    return [
        shared
        | {key: item[key] for key in ("name", "resources", "restartPolicy") if item.get(key)}
        | ({"command": ["/bin/sh", "-c", ":"]} if is_init and not item.get("restartPolicy") else {})
        for item in containers
    ]


def probe_template(
    template: PodTemplate, manifest: Manifest, run: str, services: Iterable[Object], deadline_s: int
) -> Object:
    """Return the job's template with a main container that sleeps in place of running the job, and comes first."""
    container = _without(template.container, _DROPPED_FROM_CONTAINER)
    labels = _labels(template, services) | {RUN_LABEL: run}
    metadata = {"labels": labels, "annotations": _own(template.metadata.get("annotations"))}
    container["env"] = _variables(container, metadata)
    # The shell reaps the probe's processes while it waits.
    container["command"] = ["/bin/sh", "-c", f"trap 'exit 0' TERM; sleep {deadline_s} & wait"]
    policies = (pod.dns_policy for pod in workload_of(manifest).pods if pod.template.role == template.role)
    others = (item for item in template.spec["containers"] if item is not template.container)
    spec = _without(template.spec, _DROPPED_FROM_POD) | {
        "containers": [container, *_stand_ins(others, container, is_init=False)],
        "initContainers": _stand_ins(template.spec.get("initContainers") or (), container, is_init=True),
        "volumes": _volumes(template, manifest, [container]),
        "readinessGates": [{"conditionType": "railyard.fabric/never"}],
        "affinity": {"nodeAffinity": (template.spec.get("affinity") or {}).get("nodeAffinity") or {}},
        "tolerations": [*(template.spec.get("tolerations") or ()), _CORDONED],
        "subdomain": run,
        # A controller may change the policy.
        "dnsPolicy": next(policies, template.spec.get("dnsPolicy")),
        "restartPolicy": "Never",
        "activeDeadlineSeconds": deadline_s,
        "terminationGracePeriodSeconds": 1,
    }
    return {"metadata": metadata, "spec": using_copies(spec, manifest, run)}


def _owned_by(owner: Object) -> Object:
    """Return metadata by which the garbage collector deletes an object with its owner, and no other adopts it."""
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    return {"ownerReferences": [kind | {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}]}


def owner_job(run: str, template: Object, lease_s: int) -> Object:
    """Return a Job that starts no pod. When its deadline passes it is deleted, with all that it owns."""
    spec = {"parallelism": 0, "activeDeadlineSeconds": lease_s, "ttlSecondsAfterFinished": 0, "template": template}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": run, "labels": {RUN_LABEL: run}},
        "spec": spec,
    }


def of_run(item: Object, job: Object) -> Object:
    """Return the object with the run's label, and with its Job as the owner."""
    return item | {"metadata": item["metadata"] | {"labels": {RUN_LABEL: job["metadata"]["name"]}} | _owned_by(job)}


def headless_service(run: str) -> Object:
    spec = {"clusterIP": "None", "selector": {RUN_LABEL: run}, "publishNotReadyAddresses": True}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": run}, "spec": spec}


def probe_pod(template: Object, name: str, node: str, owner: Object | None, priority_class: str | None) -> Object:
    """Return a pod that only this node can take. The scheduler places it, so that taints and free GPUs count."""
    pod = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(template)}
    pod["metadata"] |= {"name": name, **(_owned_by(owner) if owner else {})}
    pod["spec"] |= {"hostname": name, **({"priorityClassName": priority_class} if priority_class else {})}
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    terms = (affinity.get(REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    affinity[REQUIRED] = {
        "nodeSelectorTerms": [term | {"matchFields": [*(term.get("matchFields") or ()), here]} for term in terms]
    }
    return pod
