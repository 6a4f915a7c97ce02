"""What a probe pod leaves out of the job's own, so that a report can say what it has not tested."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

from ...module_utils._common.redaction import redact_value
from .._common.text import join_names
from .._config.config_maps import config_maps, mounted_files
from .._config.manifest import Manifest, Object, PodTemplate
from .._config.objects import field_of, name_of
from .probe import own_labels

# In a shell or in Python. How much a library logs changes no result.
_ASSIGNMENT = re.compile(
    r"""(?P<call>(?:setdefault|putenv)\(["'])?\b(?P<name>(?:NCCL|GLOO|FI)_(?!DEBUG|LOG)\w+)"""
    r"""(?(call)["'], *|(?:=|["']\] *=(?!=) *))"""
    r"""(?:(?P<value>"[^"$`\\\n]*"|'[^'$\n]*'|(?<=\w=)[\w.,:^=/-]+)(?![^\s;&)]))?"""
)
# A comment, or an echo whose output goes only to the log.
_NOT_RUN = re.compile(r"""(?m)^\s*#.*|\s#[^"'\n]*$|^\s*echo [^;&|>\\\n]*$""")


def left_out(template: PodTemplate, manifest: Manifest, probe: Object, tried: Collection[str]) -> Iterator[str]:
    """Yield the parts of the job that this probe template lacks. `tried` has the roles that were given a node."""
    yield "the job's command"
    containers = (*(template.spec.get("initContainers") or ()), *template.spec["containers"])
    if others := [item["name"] for item in containers if item is not template.container]:
        yield f"its other containers ({join_names(others)})"
    if roles := [item.role for item in manifest.templates if item.role not in tried]:
        yield f"its other pods ({join_names(roles)})"
    if manifest.kind != "Pod" and (node := template.spec.get("nodeName")):
        yield f"its nodeName, which puts its pods on {node} alone"
    for item in (*manifest.objects("Service"), *manifest.objects("ConfigMap")):
        named = {manifest.namespace, field_of(item, "metadata.namespace", str)}
        if len(named) > 1 and (namespace := max(named)) != "default":
            yield f"the namespace of its {item['kind']} {name_of(item)}, which needs `--namespace {namespace}`"
    if secrets := list(map(name_of, manifest.objects("Secret"))):
        yield f"the file's Secrets ({join_names(secrets)})"
    if labels := [key for key in own_labels(template) if key not in probe["metadata"]["labels"]]:
        yield f"a NetworkPolicy for the labels that its Service selects ({join_names(labels)})"


def _scripts(template: PodTemplate, manifest: Manifest) -> list[str]:
    """Return the command, and the manifest's files and variables that it names, directly or through one of them."""
    container, files = template.container, mounted_files(manifest, template.spec, template.container)
    unread = [(os.path.basename(path), text) for path, text in files.items()]
    for config_map in config_maps(manifest).values():
        unread += [(key, str(text)) for key, text in field_of(config_map, "data", dict).items()]
    unread += [(item["name"], str(item.get("value"))) for item in container.get("env") or ()]
    texts = ["\n".join(str(word) for key in ("command", "args") for word in field_of(container, key, list))]
    for text in texts:
        words = set(re.findall(r"[\w.-]+", text))
        texts += [own for name, own in unread if name in words]
        unread = [item for item in unread if item[0] not in words]
    return [_NOT_RUN.sub("", text) for text in texts]


def set_by_command(template: PodTemplate, manifest: Manifest) -> tuple[str, ...]:
    """Return the network variables that the pod's or a launcher's command sets, as NAME=value if that is plain."""
    templates = (it for it in manifest.templates if it is template or it not in manifest.training_templates)
    found = (item for it in templates for text in _scripts(it, manifest) for item in _ASSIGNMENT.finditer(text))
    values = {item["name"]: (item["value"] or "").strip("\"'") for item in found}
    return tuple(f"{name}={redact_value(name, value)}" if value else name for name, value in values.items())
