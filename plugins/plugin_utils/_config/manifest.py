"""Read a Kubernetes manifest, and find the job in it and the templates of its pods."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...module_utils._common.files import decoded
from .._common.errors import SettingsError
from .._common.text import join_names, safe_repr
from .documents import load_documents
from .objects import RENDER_IT, field_of, items_of, name_of, quantity
from .objects import Object as Object
from .train_job import BARE_RUNTIME, job_set, runtime_of
from .values import parse_path, read_input_file

Location = tuple[str | int, ...]

MAX_BYTES = 4 << 20
_GPU = re.compile(r"(nvidia|amd)\.com/(gpu(\.shared)?|mig-.*)")
# The controllers of Kubeflow give the job's variables to the container with this name.
_MAIN_CONTAINERS = ("pytorch", "node", "trainer")
_COUNTS = ("replicas", "parallelism")
_JOB_KINDS = re.compile(r"(?!Cron)\w*Job|JobSet")
_HELM = re.compile(r"^[^#\n]*\{\{-?\s*(\$?\.(Values|Release|Chart)\b|include \")", re.MULTILINE)
_TEMPLATE = re.compile(r"^[^#\n]*\{[{%]", re.MULTILINE)


def resources_of(container: Object) -> Object:
    """Return what the container requests. A limit is also the request, unless that is given."""
    resources = container.get("resources") or {}
    return {**(resources.get("limits") or {}), **(resources.get("requests") or {})}


def is_gpu(resource: str) -> bool:
    return bool(_GPU.fullmatch(resource))


def gpus_of(container: Object) -> int:
    return sum(int(quantity(name, amount)) for name, amount in resources_of(container).items() if is_gpu(name))


def has_gpus(container: Object) -> bool:
    return gpus_of(container) > 0


def main_container(spec: Object) -> Object:
    """Return the container of a pod that runs the job, as opposed to its sidecars."""
    containers: list[Object] = spec["containers"]
    return max(containers, key=lambda item: (has_gpus(item), item["name"] in _MAIN_CONTAINERS))


@dataclass(frozen=True)
class PodTemplate:
    role: str
    """Such as `Master`, or the name of a replicated job. It is empty if the job has only one kind of pod."""
    location: Location
    """The index of its document, and then the keys that lead to the template. Empty if it is not in the file."""
    replicas: int
    metadata: Object
    spec: Object

    @property
    def container(self) -> Object:
        return main_container(self.spec)

    @property
    def in_file(self) -> bool:
        """Whether a patch can edit it. A TrainJob's template is in its runtime, which may be only in the cluster."""
        return bool(self.location)


@dataclass(frozen=True)
class Manifest:
    path: Path | None
    """None if the manifest was given as a variable's value."""
    documents: tuple[Object, ...]
    job: Object
    templates: tuple[PodTemplate, ...]
    """Those of a TrainJob are its runtime's, with what the TrainJob overrides."""
    job_location: Location = (0,)
    runtime: Object = field(default_factory=dict)
    """A TrainJob's runtime, once it has been read."""

    @property
    def lacks_runtime(self) -> bool:
        """Whether it is a TrainJob whose runtime has not been read. Its one template then has only its own fields."""
        return self.kind == "TrainJob" and not self.runtime

    def objects(self, kind: str) -> list[Object]:
        """Return the file's objects of one kind that are, or may be, in the job's namespace."""
        found = (item for _location, item in _objects(self.documents) if item.get("kind") == kind)
        return [item for item in found if len({self.namespace, field_of(item, "metadata.namespace", str)} - {""}) < 2]

    def with_runtime(self, runtime: Object, location: Location = ()) -> Manifest:
        """Return the manifest of a TrainJob with this runtime. `location` is the runtime's, if it is in the file."""
        found = _templates(job_set(self.job, runtime or BARE_RUNTIME), (*location, "spec", "template"), "", 1)
        if not (templates := tuple(item if location else replace(item, location=()) for item in found)):
            raise SettingsError(f"The {' '.join(runtime_of(self.job))} has no pod template.")
        return replace(self, templates=templates, runtime=runtime)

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


def _check_pod(metadata: Object, spec: Object) -> None:
    """Refuse a wrong type in the fields that Railyard reads. The API server checks the rest."""
    for parent, key in ((metadata, "labels"), (metadata, "annotations"), (spec, "affinity"), (spec, "securityContext")):
        field_of(parent, key, dict)
    field_of(spec, "tolerations", list)
    items_of(spec, "volumes", "name")
    if not items_of(spec, "containers", "name"):
        raise SettingsError("In the manifest, a pod has no containers.")
    for container in (*spec["containers"], *items_of(spec, "initContainers", "name")):
        items_of(container, "env", "name")
        items_of(container, "volumeMounts", "mountPath")
        for key in ("limits", "requests"):
            field_of(container, f"resources.{key}", dict)
        gpus_of(container)


def _templates(value: Any, location: Location, role: str, replicas: int) -> Iterator[PodTemplate]:
    """Yield whatever has the shape of a pod, so that the kinds of any controller can be read."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            name = item.get("name") if isinstance(item, dict) else None
            yield from _templates(item, (*location, index), str(name or role), replicas)
    elif isinstance(value, dict) and isinstance(spec := value.get("spec"), dict) and "containers" in spec:
        metadata = field_of(value, "metadata", dict)
        _check_pod(metadata, spec)
        yield PodTemplate(role, location, replicas, metadata, spec)
    elif isinstance(value, dict):
        counts = (key for key in _COUNTS if key in value and ("template" in value or type(value[key]) is int))
        replicas *= next((field_of(value, key, int, 1) for key in counts), 1)
        has_roles = str(location[-1]).endswith("ReplicaSpecs")
        for key, item in value.items():
            if key not in ("metadata", "status"):
                yield from _templates(item, (*location, key), key if has_roles else role, replicas)


def _title(document: Object) -> str:
    return f"{document.get('kind', 'template')} {name_of(document)}".strip()


def _as_json(source: str, documents: list[Any]) -> list[Object]:
    """Return the documents as the API server would get them: with dates as text, and no part shared."""
    try:
        plain = json.loads(json.dumps([document or {} for document in documents], default=str))
    except (ValueError, TypeError, RecursionError):
        raise SettingsError(f"{source} contains itself, or has a key that is not text.") from None
    if not all(isinstance(document, dict) for document in plain):
        raise SettingsError(f"{source} is not a Kubernetes manifest, since a document of it is not a mapping.")
    return list(plain)


def _objects(documents: tuple[Object, ...]) -> Iterator[tuple[Location, Object]]:
    """Yield each object with its location. A list, as `kubectl get` prints it, stands for its items."""
    for index, document in enumerate(documents):
        if field_of(document, "kind", str).endswith("List"):
            yield from (((index, "items", at), item) for at, item in enumerate(items_of(document, "items")))
        else:
            yield (index,), document


def _likelihood(item: Object, templates: tuple[PodTemplate, ...]) -> tuple[bool, ...]:
    """Rank an object by how likely it is to be the job, and not one that the job has made or that serves it."""
    kind = field_of(item, "kind", str)
    return (
        not field_of(item, "metadata.ownerReferences", list),
        "helm.sh/hook" not in field_of(item, "metadata.annotations", dict),
        not kind.endswith("TrainingRuntime"),
        kind == "TrainJob" or any(has_gpus(template.container) for template in templates),
        bool(_JOB_KINDS.fullmatch(kind)),
        kind != "Job",
    )


def parse_manifest(source: str, documents: list[Any], path: Path | None = None) -> Manifest:
    """Return the one job among the documents. `source` names them in an error."""
    plain = tuple(_as_json(source, documents))
    objects = dict(_objects(plain))
    train_jobs = [at for at, item in objects.items() if item.get("kind") == "TrainJob"]
    found = {at: () if at in train_jobs else tuple(_templates(item, at, "", 1)) for at, item in objects.items()}
    ranked = {at: _likelihood(objects[at], own) for at, own in found.items() if own or at in train_jobs}
    if not ranked:
        raise SettingsError(f"{source} has no pod or pod template, which is a `spec` with `containers`.")
    best = max(ranked.values())
    first, *others = (at for at, likelihood in ranked.items() if likelihood == best)
    if others:
        titles = join_names([_title(objects[at]) for at in (first, *others)])
        raise SettingsError(f"{source} has several jobs: {titles}. Give a file with one.")
    manifest = Manifest(path, plain, objects[first], found[first], first)
    if first not in train_jobs:
        return manifest
    runtimes = (at for at, item in objects.items() if (item.get("kind"), name_of(item)) == runtime_of(manifest.job))
    location = next(runtimes, ())
    return manifest.with_runtime(objects.get(location, {}), location)


def parse_manifest_text(source: str, text: str, path: Path | None = None) -> Manifest:
    """Return the one job in YAML or JSON. A template that is yet to be rendered is refused."""
    try:
        documents, placeholder = load_documents(source, text), _HELM.search(text)
    except SettingsError:
        if not (placeholder := _TEMPLATE.search(text)):
            raise
    if placeholder:
        line = text.count("\n", 0, placeholder.end()) + 1
        raise SettingsError(f"{source} is a template, with a placeholder on line {line}. {RENDER_IT}")
    return parse_manifest(source, documents, path)


def read_manifest(name: str, value: Any) -> Manifest:
    """Return the manifest in the variable `name`, whose value is a path or the manifest itself."""
    if isinstance(value, Mapping):
        return parse_manifest(name, [value])
    if not isinstance(value, str):
        raise SettingsError(f"{name} must be the path of a manifest, or a pod template, not {safe_repr(value)}.")
    if "\n" in value.strip():
        return parse_manifest_text(name, value)
    path = parse_path(name, value)
    return parse_manifest_text(str(path), decoded(read_input_file(path, MAX_BYTES)), path)
