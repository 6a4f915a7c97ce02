"""What a probe pod leaves out of the job's own, so that a report can say what it has not tested."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._common.text import join_names, unique
from .._config.manifest import Manifest, Object, PodTemplate
from .probe import own_labels

# How much a library logs changes no result.
_ASSIGNMENT = re.compile(r"\b((?:NCCL|GLOO|FI)_(?!DEBUG|LOG)\w+)=")


def left_out(template: PodTemplate, manifest: Manifest, probe: Object) -> Iterator[str]:
    """Yield the parts of the job that this probe template lacks."""
    yield "the job's command"
    containers = (*(template.spec.get("initContainers") or ()), *template.spec["containers"])
    if others := [item["name"] for item in containers if item is not template.container]:
        yield f"its other containers ({join_names(others)})"
    if roles := [item.role for item in manifest.templates if item not in manifest.training_templates]:
        yield f"its other pods ({join_names(roles)})"
    if labels := [key for key in own_labels(template) if key not in probe["metadata"]["labels"]]:
        yield f"a NetworkPolicy for the labels that its Service selects ({join_names(labels)})"


def set_by_command(template: PodTemplate, manifest: Manifest) -> tuple[str, ...]:
    """Return the network variables that the pod's command sets, or that of a launcher."""
    containers = (it.container for it in manifest.templates if it is template or it not in manifest.training_templates)
    commands = (f"{container.get('command')} {container.get('args')}".replace("\\n", " ") for container in containers)
    return unique(name for text in commands for name in _ASSIGNMENT.findall(text))
