"""Read a Kubernetes manifest, and find the job in it and the templates of its pods."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...module_utils._common.files import decoded
from .._common.errors import SettingsError
from .._common.text import join_names, safe_repr
from .documents import load_documents
from .values import parse_path, read_input_file

Object = dict[str, Any]
Location = tuple[str | int, ...]

_MAX_BYTES = 4 << 20
_GPU = re.compile(r"(nvidia|amd)\.com/(gpu|mig-).*")
# The controllers of Kubeflow give the job's variables to the container with this name.
_MAIN_CONTAINERS = ("pytorch", "node", "trainer")
_COUNTS = ("replicas", "parallelism")


def resources_of(container: Object) -> Object:
    """Return what the container requests. A limit is also the request, unless that is given."""
    resources = container.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def is_gpu(resource: str) -> bool:
    return bool(_GPU.fullmatch(resource))


def has_gpus(container: Object) -> bool:
    return any(is_gpu(name) and str(amount) != "0" for name, amount in resources_of(container).items())


def main_container(spec: Object) -> Object:
    """Return the container of a pod that runs the job, as opposed to its sidecars."""
    containers: list[Object] = spec["containers"]
    return max(containers, key=lambda item: (has_gpus(item), item["name"] in _MAIN_CONTAINERS))


@dataclass(frozen=True)
class PodTemplate:
    role: str
    """Such as `Master`, or the name of a replicated job. It is empty if the job has only one kind of pod."""
    location: Location
    """The index of its document, and then the keys that lead to the template."""
    replicas: int
    metadata: Object
    spec: Object

    @property
    def container(self) -> Object:
        return main_container(self.spec)


@dataclass(frozen=True)
class Manifest:
    path: Path | None
    """None if the manifest was given as a variable's value."""
    documents: tuple[Object, ...]
    job: Object
    templates: tuple[PodTemplate, ...]

    @property
    def kind(self) -> str:
        return str(self.job.get("kind") or "pod template")

    @property
    def namespace(self) -> str:
        return str((self.job.get("metadata") or {}).get("namespace") or "")

    @property
    def training_templates(self) -> tuple[PodTemplate, ...]:
        """The templates of the pods that have ranks, as opposed to a launcher's or an initializer's."""
        with_gpus = tuple(item for item in self.templates if has_gpus(item.container))
        others = tuple(item for item in self.templates if not re.search(r"(?i)launcher|initializer", item.role))
        return with_gpus or others or self.templates


def _expect(value: Any, kind: type, what: str) -> Any:
    """Return a field's value, or an empty one if it is null."""
    if value is not None and not isinstance(value, kind):
        raise SettingsError(f"In the manifest, {what} must be a {'list' if kind is list else 'mapping'}.")
    return value or kind()


def _named_items(parent: Object, key: str, by: str = "name") -> list[Object]:
    items: list[Object] = _expect(parent.get(key), list, key)
    if not all(isinstance(item, dict) and isinstance(item.get(by), str) for item in items):
        raise SettingsError(f"In the manifest, each item of {key} needs a {by}.")
    return items


def _check_pod(metadata: Object, spec: Object) -> None:
    """Refuse a wrong type in the fields that Railyard reads. The API server checks the rest."""
    for parent, key in ((metadata, "labels"), (metadata, "annotations"), (spec, "affinity"), (spec, "securityContext")):
        _expect(parent.get(key), dict, key)
    _expect(spec.get("tolerations"), list, "tolerations")
    _named_items(spec, "volumes")
    if not _named_items(spec, "containers"):
        raise SettingsError("In the manifest, a pod has no containers.")
    for container in (*spec["containers"], *_named_items(spec, "initContainers")):
        _named_items(container, "env")
        _named_items(container, "volumeMounts", "mountPath")
        resources = _expect(container.get("resources"), dict, "resources")
        for key in ("limits", "requests"):
            _expect(resources.get(key), dict, key)


def _templates(value: Any, location: Location, role: str, replicas: int) -> Iterator[PodTemplate]:
    """Yield whatever has the shape of a pod, so that the kinds of any controller can be read."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = item.get("name") if isinstance(item, dict) else None
            yield from _templates(item, (*location, index), str(name or role), replicas)
    elif isinstance(value, dict) and isinstance(spec := value.get("spec"), dict) and "containers" in spec:
        metadata = _expect(value.get("metadata"), dict, "metadata")
        _check_pod(metadata, spec)
        yield PodTemplate(role, location, replicas, metadata, spec)
    elif isinstance(value, dict):
        replicas *= next((value[key] for key in _COUNTS if type(value.get(key)) is int), 1)
        has_roles = str(location[-1]).endswith("ReplicaSpecs")
        for key, item in value.items():
            if key not in ("metadata", "status"):
                yield from _templates(item, (*location, key), key if has_roles else role, replicas)


def _title(document: Object) -> str:
    return f"{document.get('kind', 'template')} {(document.get('metadata') or {}).get('name', '')}".strip()


def _as_json(source: str, documents: list[Any]) -> list[Object]:
    """Return the documents as the API server would get them: with dates as text, and no part shared."""
    try:
        plain = json.loads(json.dumps([document or {} for document in documents], default=str))
    except (ValueError, TypeError, RecursionError):
        raise SettingsError(f"{source} contains itself, or has a key that is not text.") from None
    if not all(isinstance(document, dict) for document in plain):
        raise SettingsError(f"{source} is not a Kubernetes manifest, since a document of it is not a mapping.")
    for document in plain:
        _expect(document.get("metadata"), dict, "metadata")
    return list(plain)


def parse_manifest(source: str, documents: list[Any], path: Path | None = None) -> Manifest:
    """Return the one job among the documents. `source` names them in an error."""
    objects = _as_json(source, documents)
    found = {index: tuple(_templates(document, (index,), "", 1)) for index, document in enumerate(objects)}
    jobs = [index for index, templates in found.items() if templates]
    # A job may come with a pod that serves it, such as etcd for its rendezvous.
    jobs = [index for index in jobs if any(has_gpus(item.container) for item in found[index])] or jobs
    if not jobs:
        raise SettingsError(f"{source} has no pod or pod template, which is a `spec` with `containers`.")
    if len(jobs) > 1:
        titles = join_names([_title(objects[index]) for index in jobs])
        raise SettingsError(f"{source} has several jobs: {titles}. Give a file with one.")
    return Manifest(path, tuple(objects), objects[jobs[0]], found[jobs[0]])


def read_manifest(name: str, value: Any) -> Manifest:
    """Return the manifest in the variable `name`, whose value is a path or the manifest itself."""
    if isinstance(value, Mapping):
        return parse_manifest(name, [value])
    if not isinstance(value, str):
        raise SettingsError(f"{name} must be the path of a manifest, or a pod template, not {safe_repr(value)}.")
    if "\n" in value.strip():
        return parse_manifest(name, load_documents(name, value))
    path = parse_path(name, value)
    return parse_manifest(str(path), load_documents(str(path), decoded(read_input_file(path, _MAX_BYTES))), path)
