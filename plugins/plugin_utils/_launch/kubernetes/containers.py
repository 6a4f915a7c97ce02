"""The variables, the command and the files that the kubelet will give a pod's container."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from ....module_utils._common.redaction import redact_value
from ..._cluster.job_pods import JobPod
from ..._config.config_maps import mounted_files
from ..._config.manifest import Manifest
from ..._config.objects import Object, field_of, items_of, name_of
from ..words import variable

REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_OF_SERVICE = re.compile(r"\w+_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_\w+)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
_SOURCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}


def words_of(container: Object, key: str) -> list[str]:
    """Return a container's `command` or `args`."""
    return list(map(str, field_of(container, key, list)))


class Container:
    """The job's container in one pod. A value that the manifest does not show is unknown, and so is a Secret's."""

    def __init__(self, manifest: Manifest, pod: JobPod) -> None:
        self._manifest, self.pod = manifest, pod
        self.unseen: list[str] = []
        """The objects of `envFrom` that are not in the file, and so may set any variable."""
        self.unexpanded: dict[str, str] = {}
        """The variables that keep a `$(NAME)` as text, each with that name."""
        self.of_pod: set[str] = set()
        """The variables that have the pod's own name, UID or address."""
        self.variables: dict[str, str] = {}
        for source in items_of(pod.container, "envFrom"):
            self.variables |= dict(self._from_source(source))
        for item in pod.env:
            name, value = item["name"], "" if item.get("value") is None else str(item["value"])
            source = field_of(item, "valueFrom", dict)
            found = self._from_reference(source) if source and not value else self.expand(value)
            self.variables[name] = variable(name) if found is None else redact_value(name, found, variable)
            if field_of(source, "fieldRef.fieldPath", str) in ("metadata.name", "metadata.uid", "status.podIP"):
                self.of_pod.add(name)
            if kept := re.search(r"\$\((\w+)\)", found or ""):
                self.unexpanded[name] = kept[1]

    def _data(self, kind: str, name: str) -> Mapping[str, object] | None:
        for item in (item for item in self._manifest.objects(kind) if name_of(item) == name):
            return {**field_of(item, "data", dict), **field_of(item, "stringData", dict)}
        return None

    def _from_source(self, source: Object) -> Iterator[tuple[str, str]]:
        for key, kind in ((key, kind) for key, kind in _SOURCES.items() if key in source):
            data = self._data(kind, name := field_of(source, f"{key}.name", str))
            self.unseen += [f"the {kind} {name}"] if data is None else []
            for own, value in (data or {}).items():
                full = field_of(source, "prefix", str) + own
                yield full, variable(full) if kind == "Secret" else redact_value(full, str(value), variable)

    def _from_reference(self, source: Object) -> str | None:
        if selector := field_of(source, "configMapKeyRef", dict):
            value = (self._data("ConfigMap", field_of(selector, "name", str)) or {}).get(field_of(selector, "key", str))
            return None if value is None else str(value)
        path, pod = field_of(source, "fieldRef.fieldPath", str), self.pod
        if found := _SUBSCRIPT.fullmatch(path):
            return (pod.labels if found[1] == "labels" else pod.annotations).get(found[2])
        known = {"metadata.namespace": self._manifest.namespace or "default"}
        return (known | ({} if pod.group else {"metadata.name": pod.name})).get(path)

    def expand(self, text: str) -> str:
        """Replace each `$(NAME)` whose variable has been set so far, and each `$$` with `$`."""

        def value(found: re.Match[str]) -> str:
            if (name := found[1]) is None:
                return "$"
            may_be_set = _OF_SERVICE.fullmatch(name) or (self.unseen and re.fullmatch(r"[A-Z][A-Z\d_]*", name))
            return self.variables.get(name, variable(name) if may_be_set else found[0])

        return REFERENCE.sub(value, text)

    @cached_property
    def words(self) -> list[str]:
        """The command and its arguments, as they are written."""
        return [*words_of(self.pod.container, "command"), *words_of(self.pod.container, "args")]

    @cached_property
    def files(self) -> dict[str, str]:
        """The text of each file that is mounted from a ConfigMap of the manifest, by its path."""
        return mounted_files(self._manifest, self.pod.template.spec, self.pod.container)
