"""Word a change of some pod templates as a patch where one can make it, and otherwise by its fields."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from ..._cluster.job_pods import JobPod
from ..._cluster.pods import PodView
from ..._common.text import join_names, unique
from ..._config.manifest import Manifest
from ..._config.objects import field_of, items_of
from ..._config.train_job import runtime_of
from ..._contexts.pod import Pod
from ..._findings.finding import Step


def hosts_of(pods: Iterable[JobPod]) -> tuple[str, ...]:
    return unique(pod.name for pod in pods)


def place_of(pods: Iterable[JobPod]) -> str:
    """Return the words for these pods' templates, such as `the template of Master and Worker`."""
    roles = join_names(unique(pod.template.role for pod in pods))
    return f"the template of {roles}" if roles else "the pod template"


def context_of(pod: JobPod, others: Iterable[JobPod] = ()) -> Pod:
    """Return the maker of a pod's patches, which avoids the names of the volumes that it and the others have."""
    mounts = {
        item["mountPath"].rstrip("/"): field_of(item, "name", str) for item in items_of(pod.container, "volumeMounts")
    }
    volumes = (item for own in (*others, pod) for item in items_of(own.template.spec, "volumes"))
    kinds = {item["name"]: next((key for key in item if key != "name"), "") for item in volumes}
    return Pod(
        PodView(pod.name, pod.container["name"], "", host_network=pod.host_network, mounts=mounts, volumes=kinds)
    )


def can_patch(manifest: Manifest, pods: Iterable[JobPod]) -> bool:
    """Return whether a patch, which goes to the training templates, reaches these pods' containers."""
    roles = {template.role for template in manifest.training_templates if template.in_file}
    return all(pod.template.role in roles and pod.container is pod.template.container for pod in pods)


def for_pods(manifest: Manifest, pods: list[JobPod], step: Step, suits_all: bool = True) -> Step:
    """Return the step, in words if its patch misses some of these pods. `suits_all` says that it harms no others."""
    if suits_all and can_patch(manifest, pods):
        return step
    owner = "" if pods[0].template.in_file else f" in the {' '.join(runtime_of(manifest.job))}"
    return replace(
        step, text=f"{step.text} Merge this into {place_of(pods)}{owner}: `{json.dumps(step.patch)}`.", patch=None
    )
