"""Give probe pods copies of the manifest's ConfigMaps, since those in the cluster may be older or not exist yet."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from .._config.config_maps import config_maps
from .._config.manifest import Manifest
from .._config.objects import Object, field_of


def _references(value: Any) -> Iterator[Object]:
    """Yield each mapping that names a ConfigMap, in variables and in volumes."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key in ("configMap", "configMapRef", "configMapKeyRef") and isinstance(item, dict):
            yield item
        else:
            yield from _references(item)


def _copy_name(run: str, name: str) -> str:
    return f"{run}-{name}"[:253].rstrip("-.")


def using_copies(spec: Object, manifest: Manifest, run: str) -> Object:
    """Return a pod's spec that names the run's copies in place of the manifest's ConfigMaps."""
    spec, in_file = copy.deepcopy(spec), config_maps(manifest)
    for reference in _references(spec):
        if (name := field_of(reference, "name", str)) in in_file:
            reference["name"] = _copy_name(run, name)
    return spec


def config_map_copies(manifest: Manifest, run: str, probes: Iterable[Object]) -> list[Object]:
    """Return the copies that the probe templates use."""
    used = {reference.get("name") for reference in _references(list(probes))}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _copy_name(run, name)}}
        | {key: item[key] for key in ("data", "binaryData") if key in item}
        for name, item in config_maps(manifest).items()
        if _copy_name(run, name) in used
    ]
