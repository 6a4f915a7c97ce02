"""Adapt a patch, which was made for one pod template, to each template of the job."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

from .._common.errors import SettingsError
from .manifest import Manifest, Object, PodTemplate
from .multus import NETWORKS_ANNOTATION, patched_networks
from .objects import field_of, items_of, quantity
from .strategic_merge import patch_items
from .volumes import SHM, has_node_shm, mount_at, volume_of


def _only_adding(patch: Object, original: Object, path: str) -> Object:
    """Return the patch with its list at a dotted path extended to keep the original's items."""
    key, _dot, rest = path.partition(".")
    if not (value := patch.get(key)):
        return patch
    if rest and isinstance(value, dict):
        return {**patch, key: _only_adding(value, field_of(original, key, dict), rest)}
    if not rest and isinstance(value, list):
        kept = field_of(original, key, list)
        return {**patch, key: [*kept, *(item for item in value if item not in kept)]}
    return patch


def _networks(metadata: Object) -> str:
    return str(field_of(metadata, "annotations", dict).get(NETWORKS_ANNOTATION) or "")


def _metadata_patch(metadata: Object, template: PodTemplate, manifest: Manifest) -> Object:
    """Return the patch of the metadata, with the secondary networks that the template has kept."""
    if not ((own := _networks(template.metadata)) and (wanted := _networks(metadata))):
        return metadata
    networks = patched_networks(own, wanted, (_networks(item.metadata) for item in manifest.training_templates))
    return metadata | {"annotations": {**metadata["annotations"], NETWORKS_ANNOTATION: networks}}


def _container_patches(spec: Object, template: PodTemplate, manifest: Manifest) -> Iterator[Object]:
    """Yield the patches of the template's containers. The name of any main container stands for its own."""
    templates = manifest.training_templates
    for container in patch_items(spec["containers"], "containers"):
        name = container["name"]
        if not any(name == item["name"] for other in templates for item in other.spec["containers"]):
            raise SettingsError(f"The patch is for the container {name}, which the job in {manifest.path} lacks.")
        name = template.container["name"] if any(name == other.container["name"] for other in templates) else name
        if original := next((item for item in template.spec["containers"] if item["name"] == name), None):
            variables = patch_items(container.get("env") or [], "env")
            env = [{"valueFrom": None, **item} if "value" in item else item for item in variables]
            fields = _only_adding(container, original, "securityContext.capabilities.add")
            yield {**fields, "name": name, **({"env": env} if env else {})}


def _memory_size(volume: Object) -> float:
    """Return how much memory a volume may hold, which is 0 for any other kind."""
    if field_of(volume, "emptyDir.medium", str) != "Memory":
        return 0
    return quantity("sizeLimit", limit) if (limit := volume["emptyDir"].get("sizeLimit")) else math.inf


def _writable_memory(template: PodTemplate, path: str) -> float:
    """Return how much the main container may write to memory at a path. The node's /dev/shm counts as unlimited."""
    if path == SHM and has_node_shm(template.spec, template.container):
        return math.inf
    mount = mount_at(template.container, path)
    return 0 if mount.get("readOnly") else _memory_size(volume_of(template.spec, mount))


def _with_own_volumes(spec: Object, template: PodTemplate) -> Object:
    """Return the patch of a spec, so that it shrinks no memory volume and takes no volume that has another use."""
    spec, volumes = copy.deepcopy(spec), []
    existing = {item["name"] for item in items_of(template.spec, "volumes")}
    main: Object = next((it for it in spec.get("containers", ()) if it["name"] == template.container["name"]), {})
    mounts = patch_items(main.get("volumeMounts") or [], "volumeMounts")
    in_use = [item.get("name") for item in items_of(template.container, "volumeMounts")]
    for volume in patch_items(spec["volumes"], "volumes"):
        if mount := next((item for item in mounts if item.get("name") == volume["name"]), None):
            path = str(mount["mountPath"]).rstrip("/")
            if 0 < _memory_size(volume) <= _writable_memory(template, path):
                mounts.remove(mount)
                continue
            old = mount_at(template.container, path)
            mount |= {key: old[key] if key == "mountPath" else mount.get(key) for key in old}
            replaced = old.get("name") if in_use.count(old.get("name")) == 1 else None
            while volume["name"] in existing - {replaced}:
                volume["name"] = mount["name"] = f"{volume['name']}-2"
        volumes.append({"$retainKeys": list(volume), **volume} if len(volume) > 1 else volume)
    return {**spec, "volumes": volumes}


def patch_for(patch: Object, template: PodTemplate, manifest: Manifest) -> Object:
    """Adapt the patch to a template that it may not have been made for, or that another patch has changed since.

    No toleration, capability or secondary network is lost, and a variable or a volume has only one source.
    """
    spec = dict(_only_adding(patch.get("spec", {}), template.spec, "tolerations"))
    if "containers" in spec:
        spec["containers"] = list(_container_patches(spec, template, manifest))
    if spec.get("volumes"):
        spec = _with_own_volumes(spec, template)
    metadata = {"metadata": _metadata_patch(patch["metadata"], template, manifest)} if "metadata" in patch else {}
    return {**metadata, "spec": spec}


def trainer_patch(patch: Object, template: PodTemplate, manifest: Manifest) -> Object:
    """Return the part of a template's patch that a TrainJob's `spec.trainer` would otherwise override."""
    trainer = field_of(manifest.job, "spec.trainer", dict) if manifest.kind == "TrainJob" else {}
    own: Object = next(
        (it for it in patch["spec"].get("containers", ()) if it["name"] == template.container["name"]), {}
    )
    names = {item["name"] for item in items_of(trainer, "env", "name")}
    parts = {
        **{key: own.get(key) for key in ("image", "command", "args")},
        "env": [item for item in own.get("env", ()) if item["name"] in names],
        "resourcesPerNode": own.get("resources"),
    }
    return {key: value for key, value in parts.items() if value and key in trainer}
