"""Check the resources, networks and volumes of a job's pod templates, and that its replicas agree on them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from ..._cluster.job_pods import JobPod, Refusal
from ..._cluster.pods import rdma_resources
from ..._common.text import grouped, join_names
from ..._config.manifest import gpus_of, resources_of
from ..._config.multus import NETWORKS_ANNOTATION, network_names
from ..._config.objects import Object, field_of, items_of, quantity
from ..._config.volumes import SHM, has_node_shm, mount_at, volume_of
from ..._findings.finding import Finding, Severity, Step
from ..._validation.diagnose.gpus import GPU_MISSING
from ..._validation.diagnose.pod_start import POD_NOT_ADMITTED, POD_NOT_STARTED
from ..._validation.diagnose.rdma_stack import RDMA_DEVICE_ACCESS
from ..._validation.diagnose.resources import SHM_SMALL, format_size
from ..rules.faults import REPLICA_MISMATCH
from .steps import context_of, for_pods, hosts_of, place_of
from .view import PodsView

_RUNTIME_SHM_BYTES, _ENOUGH_SHM_BYTES = 64 << 20, 10**9


def _container_refusals(container: Object, volumes: set[str]) -> Iterator[Refusal]:
    name = container["name"]
    for mount in items_of(container, "volumeMounts"):
        if (volume := field_of(mount, "name", str)) not in volumes:
            problem = f"{name} mounts the volume {volume} on {mount['mountPath']}, but the pod has no such volume"
            yield Refusal(problem, f"add {volume} to `volumes`, or correct the mount's name")
    limits = field_of(container, "resources.limits", dict)
    for resource, amount in field_of(container, "resources.requests", dict).items():
        is_device = "/" in resource and "kubernetes.io/" not in resource
        if is_device and quantity(resource, amount) != quantity(resource, limits.get(resource, 0)):
            problem = f"{name} requests {amount} of {resource}, and has " + (
                f"a limit of {limits[resource]}" if resource in limits else "no limit"
            )
            yield Refusal(problem, f"give {resource} a limit that is equal to its request")
    if names := [item["name"] for item in items_of(container, "env") if not isinstance(item.get("value"), str | None)]:
        yield Refusal(
            f"in {name}, the value of {join_names(names)} is not text",
            f"put the value of {join_names(names)} in quotes",
        )
    for key in ("command", "args"):
        if not all(isinstance(word, str) for word in field_of(container, key, list)):
            yield Refusal(f"in {name}, an item of `{key}` is not text", f"put each item of `{key}` in quotes")


def _refusals(view: PodsView, by_role: list[list[JobPod]]) -> Iterator[Finding]:
    workload, kind = view.workload, view.manifest.kind
    refusals = list(workload.refusals)
    longest = max((pod.name for pod in workload.pods if pod.has_record), key=len, default="")
    if longest[(most := workload.longest_name) :] and not workload.unknown:
        fix = f"Shorten metadata.name by {len(longest) - most} characters or more."
        refusals.append(Refusal(f"the host name {longest} has more than {most} characters", fix))
    for problem, fix in refusals:
        yield Finding(
            POD_NOT_ADMITTED, hosts_of(workload.pods), f"The {kind} will be refused: {problem}.", (Step(fix),)
        )
    for pods in by_role:
        spec, metadata = pods[0].template.spec, pods[0].template.metadata
        given = (item for part in ("labels", "annotations") for item in field_of(metadata, part, dict).items())
        if keys := join_names([key for key, value in given if not isinstance(value, str | None)]):
            summary = f"The API server will refuse {place_of(pods)}: the value of {keys} is not text."
            yield Finding(POD_NOT_ADMITTED, hosts_of(pods), summary, (Step(f"Put the value of {keys} in quotes."),))
        volumes = {*workload.volumes, *(item["name"] for item in items_of(spec, "volumes"))}
        for container in (*items_of(spec, "initContainers"), *spec["containers"]):
            # An unknown controller may add volumes.
            mounted = {str(item.get("name")) for item in items_of(container, "volumeMounts") if workload.unknown}
            for problem, fix in _container_refusals(container, volumes | mounted):
                summary = f"The API server will refuse {place_of(pods)}: {problem}."
                yield Finding(POD_NOT_ADMITTED, hosts_of(pods), summary, (Step(f"In {place_of(pods)}, {fix}."),))


def _shared_memory_bytes(pod: JobPod) -> float | None:
    """Return the size that the pod's /dev/shm is limited to: 0 if it is the runtime's own, None if it has no limit."""
    spec = pod.template.spec
    if not (mount := mount_at(pod.container, SHM)):
        return None if has_node_shm(spec, pod.container) else 0
    return quantity("sizeLimit", field_of(volume_of(spec, mount), "emptyDir", dict).get("sizeLimit") or 0) or None


def _shared_memory(view: PodsView, by_role: list[list[JobPod]]) -> Iterator[Finding]:
    with_gpus = [pods for pods in by_role if gpus_of(pods[0].container)]
    sizes = [(pods, _shared_memory_bytes(pods[0])) for pods in with_gpus]
    small = [(pods, size) for pods, size in sizes if size is not None and size < _ENOUGH_SHM_BYTES]
    for pods, size in small:
        what = (
            f"is limited to {format_size(int(size))}"
            if size
            else "has no volume, so it has the runtime's size, usually 64 MiB"
        )
        summary = f"In {place_of(pods)}, {SHM} {what}. NCCL and data loaders need 1 GB or more."
        step = context_of(pods[0], (own[0] for own in by_role)).shared_memory()
        severity: Severity = "error" if 0 < size <= _RUNTIME_SHM_BYTES else "warning"
        fix = for_pods(view.manifest, pods, step, suits_all=len(small) == len(with_gpus))
        yield Finding(SHM_SMALL, hosts_of(pods), summary, (fix,), severity=severity, scope="job")


def _rdma_resources(pod: JobPod) -> dict[str, int]:
    counts = {name: int(quantity(name, amount)) for name, amount in resources_of(pod.container).items() if "/" in name}
    return {name: counts[name] for name in rdma_resources(counts)}


def _may_have_rdma(pod: JobPod) -> bool:
    by_mount = any(mount_at(pod.container, path) for path in ("/dev", "/dev/infiniband"))
    by_claim = field_of(pod.container, "resources.claims", list) or field_of(
        pod.container, "securityContext.privileged", bool
    )
    return bool(_rdma_resources(pod) or by_claim or by_mount)


def _networks(pod: JobPod) -> tuple[str, ...]:
    """Return the names of the pod's secondary networks, without their namespaces."""
    return tuple(sorted(it.rpartition("/")[2] for it in network_names(pod.annotations.get(NETWORKS_ANNOTATION, ""))))


def _agreement(view: PodsView, by_role: list[list[JobPod]], without_gpus: set[str]) -> Iterator[Finding]:
    """Compare the templates of one job's ranks with the one that has the most of each thing."""
    manifest, firsts = view.manifest, [pods[0] for pods in by_role]
    most, with_rdma = (
        max(firsts, key=lambda pod: gpus_of(pod.container)),
        max(firsts, key=lambda pod: len(_rdma_resources(pod))),
    )
    attached = max(firsts, key=lambda pod: (len(_networks(pod)), pod.host_network))
    for pods in by_role:
        pod, place, hosts = pods[0], place_of(pods), hosts_of(pods)
        own, needed = gpus_of(pod.container), gpus_of(most.container)
        if own != needed and pod.name not in without_gpus:
            summary = (
                f"{pod.template.role} requests {own} GPUs, and {most.template.role} {needed}. Each of them has ranks."
            )
            step = Step(f"In {place}, request {needed} GPUs, unless the program allows for uneven nodes.")
            yield Finding(REPLICA_MISMATCH, hosts, summary, (step,), severity="warning")
        resources = _rdma_resources(with_rdma)
        step = context_of(pod).patch("Request the RDMA devices in every replica.", {"resources": {"limits": resources}})
        suits_all = all(_rdma_resources(other) in ({}, resources) for other in firsts) and manifest.kind != "TrainJob"
        summary = f"{with_rdma.template.role} requests {join_names(list(resources))}, but {pod.template.role} does not."
        if resources and not _may_have_rdma(pod):
            evidence = ("NCCL then selects RDMA in some pods and sockets in others, which cannot connect.",)
            yield Finding(
                RDMA_DEVICE_ACCESS, hosts, summary, (for_pods(manifest, pods, step, suits_all),), evidence, scope="job"
            )
        elif _rdma_resources(pod) and len(_rdma_resources(pod)) < len(resources):
            yield Finding(
                REPLICA_MISMATCH, hosts, summary, (for_pods(manifest, pods, step, False),), severity="warning"
            )
        if _networks(pod) != _networks(attached):
            theirs, ours = join_names(_networks(attached)), join_names(_networks(pod)) or "no secondary network"
            summary = f"{attached.template.role} is attached to {theirs}, but {pod.template.role} to {ours}."
            patch = {"metadata": {"annotations": {NETWORKS_ANNOTATION: attached.annotations[NETWORKS_ANNOTATION]}}}
            step = Step("Attach every replica to the same networks.", patch=patch)
            # Networks of other names may be the same rails with other addresses, and one address suits only one pod.
            is_shared = not _networks(pod) and '"ips"' not in attached.annotations[NETWORKS_ANNOTATION]
            step = (
                for_pods(manifest, pods, step)
                if is_shared
                else Step(f"In {place}, list networks on the same rails in {NETWORKS_ANNOTATION}.")
            )
            severity: Severity = "warning" if _networks(pod) or pod.host_network else "error"
            yield Finding(REPLICA_MISMATCH, hosts, summary, (step,), severity=severity)
        elif pod.host_network != attached.host_network:
            summary = f"{attached.template.role} is on the host network, and {pod.template.role} is not."
            step = for_pods(manifest, pods, context_of(pod).host_network())
            yield Finding(REPLICA_MISMATCH, hosts, summary, (step,), severity="warning")


def _annotations(view: PodsView, pods: list[JobPod]) -> Iterator[Finding]:
    """Check that Multus will find and understand the pods' list of networks."""
    text, misplaced = (
        pods[0].annotations.get(NETWORKS_ANNOTATION, ""),
        field_of(view.manifest.job, "metadata.annotations", dict),
    )
    if not text and (networks := misplaced.get(NETWORKS_ANNOTATION)) and view.manifest.kind != "Pod":
        summary = f"{NETWORKS_ANNOTATION} is an annotation of the {view.manifest.kind}, and its pods do not inherit it."
        step = Step("Annotate the pods.", patch={"metadata": {"annotations": {NETWORKS_ANNOTATION: networks}}})
        yield Finding(
            RDMA_DEVICE_ACCESS,
            hosts_of(pods),
            summary,
            (for_pods(view.manifest, pods, step),),
            severity="warning",
            scope="job",
        )
    try:
        json.loads(text if re.search(r'[\[{"]', text) else "[]")
    except (ValueError, RecursionError):
        summary = (
            f"In {place_of(pods)}, {NETWORKS_ANNOTATION} is neither JSON nor a list of names, so Multus will fail."
        )
        step = Step("List the networks' names with commas between them, or correct the JSON.")
        yield Finding(POD_NOT_STARTED, hosts_of(pods), summary, (step,))


def _by_role(pods: list[JobPod]) -> list[list[JobPod]]:
    return list(grouped((pod.template.role, pod) for pod in pods).values())


def rules(view: PodsView, jobs: list[tuple[str, ...]], earlier: list[Finding]) -> Iterator[Finding]:
    """`jobs` has the names of the pods that have ranks, for each job."""
    yield from _refusals(view, _by_role(view.workload.pods))
    if view.manifest.lacks_runtime:
        return
    yield from _shared_memory(view, _by_role(view.workload.pods))
    without_gpus = {host for finding in earlier if finding.fault == GPU_MISSING for host in finding.hosts}
    for by_role in (_by_role([view.pods[name] for name in names]) for names in jobs if names):
        yield from _agreement(view, by_role, without_gpus)
        yield from (finding for pods in by_role for finding in _annotations(view, pods))
