"""What the controllers of a Job, a JobSet and a StatefulSet set."""

from __future__ import annotations

from ..._config.manifest import Manifest, PodTemplate
from ..._config.objects import Object, field_of, items_of, name_of
from ..job_pods import JobPod, Refusal, Service, Workload, pod_count

JOB_NAME = "batch.kubernetes.io/job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"


def _add_job(workload: Workload, name: str, spec: Object, template: PodTemplate, default_mode: str) -> list[JobPod]:
    """Add the pods of one batch Job, and return them."""
    is_indexed = field_of(spec, "completionMode", str, default_mode) == "Indexed"
    at_once = field_of(spec, "parallelism", int, 1)
    total = field_of(spec, "completions", int, at_once)
    if is_indexed and spec.get("completions") is None and spec.get("parallelism") is not None:
        problem = f"an Indexed Job needs `completions`, and {template.role or name} has none"
        workload.refusals += {Refusal(problem, f"Set its `completions` to {at_once}.")} - set(workload.refusals)
    # JobSet's webhook, whose Jobs are Indexed by default, also gives the pods a restart policy.
    policy = field_of(template.spec, "restartPolicy", str) or ("OnFailure" if default_mode == "Indexed" else "")
    if policy not in ("Never", "OnFailure"):
        problem = f"a Job's pods need the restartPolicy Never or OnFailure, and have {policy or 'none'}"
        fix = f"In the template of {template.role or name}, set `restartPolicy: Never`."
        workload.refusals += {Refusal(problem, fix)} - set(workload.refusals)
    if at_once < total:
        workload.queued[name] = Refusal(
            f"{name} runs only {at_once} of its {total} pods at a time", f"Set its `parallelism` to {total}."
        )
    pods = []
    for index in range(pod_count(total, len(workload.pods))):
        pod = JobPod.of(f"{name}-{index}", template, {JOB_NAME: name, "job-name": name})
        pod.group, pod.has_record = name, is_indexed
        if is_indexed:
            pod.labels[COMPLETION_INDEX] = pod.annotations[COMPLETION_INDEX] = str(index)
        if is_indexed and all(item["name"] != "JOB_COMPLETION_INDEX" for item in pod.env):
            pod.add_variables({"JOB_COMPLETION_INDEX": index})
        pods.append(pod)
    workload.pods += pods
    return pods


def job(manifest: Manifest) -> Workload:
    workload = Workload([])
    _add_job(workload, name_of(manifest.job), field_of(manifest.job, "spec", dict), manifest.templates[0], "NonIndexed")
    return workload


def job_set(manifest: Manifest, item: Object | None = None) -> Workload:
    """Return the pods of the manifest's JobSet, or of `item`, which another controller makes of the manifest."""
    name, spec = name_of(manifest.job), field_of(item or manifest.job, "spec", dict)
    has_names = field_of(spec, "network.enableDNSHostnames", bool, True)
    subdomain = field_of(spec, "network.subdomain", str) or name
    claims = (claim for policy in items_of(spec, "volumeClaimPolicies") for claim in items_of(policy, "templates"))
    needs_ready = not field_of(spec, "network.publishNotReadyAddresses", bool, True)
    services = [Service(subdomain, {JOB_SET_NAME: name}, needs_ready=needs_ready)] * has_names
    # JobSet's webhook leaves room for the random suffix of a pod's name.
    workload = Workload([], services, volumes=tuple(map(name_of, claims)), longest_name=57)
    workload.starts_after = [
        (own["name"], other["name"])
        for own in items_of(spec, "replicatedJobs", "name")
        for other in items_of(own, "dependsOn", "name")
        if other.get("status") == "Complete"
    ]
    templates = {template.role: template for template in manifest.templates}
    jobs = [
        (own, index)
        for own in items_of(spec, "replicatedJobs", "name")
        for index in range(pod_count(field_of(own, "replicas", int, 1)) if own["name"] in templates else 0)
    ]
    shared: dict[str, object] = {"jobset-name": name, "global-replicas": len(jobs), "restart-attempt": 0}
    if coordinator := field_of(spec, "coordinator", dict):
        place = (
            field_of(coordinator, "replicatedJob", str),
            *(field_of(coordinator, key, int) for key in ("jobIndex", "podIndex")),
        )
        shared["coordinator"] = f"{name}-{'-'.join(map(str, place))}.{subdomain}"
    for position, (own, index) in enumerate(jobs):
        role = own["name"]
        values = shared | {"replicatedjob-name": role, "replicatedjob-replicas": field_of(own, "replicas", int, 1)}
        values |= {"job-index": index, "job-global-index": position}
        labels = {f"jobset.sigs.k8s.io/{key}": str(value) for key, value in values.items()}
        for pod in _add_job(
            workload, f"{name}-{role}-{index}", field_of(own, "template.spec", dict), templates[role], "Indexed"
        ):
            pod.labels |= labels
            pod.annotations |= labels
            pod.subdomain = subdomain if has_names else pod.subdomain
    return workload


def stateful_set(manifest: Manifest) -> Workload:
    name, template, pods = name_of(manifest.job), manifest.templates[0], []
    first = field_of(manifest.job, "spec.ordinals.start", int)
    for index in range(first, first + pod_count(template.replicas)):
        labels = {"statefulset.kubernetes.io/pod-name": f"{name}-{index}", "apps.kubernetes.io/pod-index": str(index)}
        pods.append(JobPod.of(f"{name}-{index}", template, labels))
        pods[-1].subdomain = field_of(manifest.job, "spec.serviceName", str)
    return Workload(pods, volumes=tuple(map(name_of, items_of(manifest.job, "spec.volumeClaimTemplates"))))
