"""The ConfigMaps of a manifest, and the files that a container gets from them."""

from __future__ import annotations

import os

from .manifest import Manifest
from .objects import Object, field_of, items_of, name_of
from .volumes import volume_of


def config_maps(manifest: Manifest) -> dict[str, Object]:
    return {name_of(item): item for item in manifest.objects("ConfigMap")}


def mounted_files(manifest: Manifest, spec: Object, container: Object) -> dict[str, str]:
    """Return the text of each file that is mounted from a ConfigMap of the manifest, by its path."""
    in_file, found = config_maps(manifest), {}
    for mount in items_of(container, "volumeMounts"):
        volume = volume_of(spec, mount)
        for source in (field_of(item, "configMap", dict) for item in (volume, *items_of(volume, "projected.sources"))):
            data = field_of(in_file.get(field_of(source, "name", str), {}), "data", dict)
            paths = {field_of(item, "path", str): item["key"] for item in items_of(source, "items", "key")}
            for path, key in (paths or {key: key for key in data}).items():
                if key in data and (part := field_of(mount, "subPath", str)) in ("", path):
                    found[os.path.normpath(os.path.join(mount["mountPath"], "" if part else path))] = str(data[key])
    return found
