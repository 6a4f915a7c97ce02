"""The model of each controller, by the kind of its job."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._config.manifest import Manifest
from ..._config.objects import field_of, name_of
from ..job_pods import JobPod, Refusal, Workload, pod_count
from . import batch, kubeflow

_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?")
_CONTROLLERS: dict[tuple[str, str], Callable[[Manifest], Workload]] = {
    ("batch/v1", "Job"): batch.job,
    ("apps/v1", "StatefulSet"): batch.stateful_set,
    ("jobset.x-k8s.io/v1alpha2", "JobSet"): batch.job_set,
    ("kubeflow.org/v1", "PyTorchJob"): kubeflow.pytorch_job,
    ("kubeflow.org/v2beta1", "MPIJob"): kubeflow.mpi_job,
    ("trainer.kubeflow.org/v1alpha1", "TrainJob"): kubeflow.train_job,
}


def _has_valid_name(manifest: Manifest, workload: Workload) -> bool:
    """A name that is part of a host name cannot have a dot. One that is part of a Service's starts with a letter."""
    name = name_of(manifest.job)
    labels = [name] if any(pod.has_record for pod in workload.pods) else name.split(".")
    return all(map(_LABEL.fullmatch, labels)) and (name[0].isalpha() or manifest.kind in ("Job", "StatefulSet"))


def workload_of(manifest: Manifest) -> Workload:
    """Return what the job's controller will make. Pods of other kinds have only what their templates say."""
    version, name = field_of(manifest.job, "apiVersion", str), name_of(manifest.job) or "pod"
    if manifest.templates and (controller := _CONTROLLERS.get((version, manifest.kind))):
        workload = controller(manifest)
        if not _has_valid_name(manifest, workload):
            fix = "Give it a metadata.name of lower-case letters, digits and hyphens, with a letter first."
            workload.refusals.append(Refusal("it has no valid name", fix))
            workload.unknown = "the names of its pods are not known"
        return workload
    pods: list[JobPod] = []
    for template in manifest.templates:
        stem = "-".join(filter(None, (name, template.role.lower())))
        pods += [JobPod.of(f"{stem}-{at}", template, {}) for at in range(pod_count(template.replicas, len(pods)))]
    kind = " of ".join(filter(None, (manifest.kind, version)))
    return Workload(pods, unknown=f"what is set in the pods of a {kind} is not known")
