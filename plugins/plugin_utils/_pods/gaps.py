"""What a probe pod leaves out of the job's own, so that a report can say what it has not tested."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ...module_utils._common.redaction import redact_value
from .._common.text import join_names, unique
from .._config.config_maps import mounted_files
from .._config.manifest import Manifest, Object, PodTemplate
from .._config.objects import field_of, name_of
from .probe import own_labels

# How much a library logs changes no result.
_ASSIGNMENT = re.compile(r"""\b((?:NCCL|GLOO|FI)_(?!DEBUG|LOG)\w+)=(?:["']?([\w.,:^=/-]+)["']?(?![^\s;&]))?""")
# A comment, or an echo whose output goes only to the log.
_NOT_RUN = re.compile(r"(?m)^\s*#.*|^\s*echo [^;&|>\n]*$")


def left_out(template: PodTemplate, manifest: Manifest, probe: Object) -> Iterator[str]:
    """Yield the parts of the job that this probe template lacks."""
    yield "the job's command"
    containers = (*(template.spec.get("initContainers") or ()), *template.spec["containers"])
    if others := [item["name"] for item in containers if item is not template.container]:
        yield f"its other containers ({join_names(others)})"
    if roles := [item.role for item in manifest.templates if item not in manifest.training_templates]:
        yield f"its other pods ({join_names(roles)})"
    if manifest.kind != "Pod" and (node := template.spec.get("nodeName")):
        yield f"its nodeName, which puts its pods on {node} alone"
    homeless = [name_of(it) for it in manifest.objects("Service") if not field_of(it, "metadata.namespace", str)]
    if manifest.namespace not in ("", "default") and homeless:
        yield f"the namespace of its Service {join_names(homeless)}, which needs `--namespace {manifest.namespace}`"
    if secrets := list(map(name_of, manifest.objects("Secret"))):
        yield f"the file's Secrets ({join_names(secrets)})"
    if labels := [key for key in own_labels(template) if key not in probe["metadata"]["labels"]]:
        yield f"a NetworkPolicy for the labels that its Service selects ({join_names(labels)})"


def _scripts(template: PodTemplate, manifest: Manifest) -> list[str]:
    """Return the command, and the manifest's files and variables that it names, directly or through one of them."""
    container, files = template.container, mounted_files(manifest, template.spec, template.container)
    # NCCL reads its own file in the probe too.
    unread = [(os.path.basename(path), text) for path, text in files.items() if not path.endswith("nccl.conf")]
    unread += [(item["name"], str(item.get("value"))) for item in container.get("env") or ()]
    texts = ["\n".join(str(word) for key in ("command", "args") for word in field_of(container, key, list))]
    for text in texts:
        words = set(re.findall(r"[\w.-]+", text))
        texts += [own for name, own in unread if name in words]
        unread = [item for item in unread if item[0] not in words]
    return [_NOT_RUN.sub("", text) for text in texts]


def set_by_command(template: PodTemplate, manifest: Manifest) -> tuple[str, ...]:
    """Return the network variables that the pod's or a launcher's command sets, as NAME=value if the value is plain."""
    templates = (it for it in manifest.templates if it is template or it not in manifest.training_templates)
    found = (pair for it in templates for text in _scripts(it, manifest) for pair in _ASSIGNMENT.findall(text))
    return unique(f"{name}={redact_value(name, value)}" if value else name for name, value in found)
