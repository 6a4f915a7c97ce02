"""Multus's annotation, which lists a pod's secondary networks as JSON or as `namespace/name@interface` with commas."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable

from .objects import Object

NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
_JSON = re.compile(r'[\[{"]')


def _entries(annotation: str) -> list[Object]:
    """Return the networks in their JSON form. JSON that Multus would refuse has none."""
    if _JSON.search(annotation):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            return [{"name": item["name"], **item} for item in json.loads(annotation)]
        return []
    entries = []
    for word in filter(None, map(str.strip, annotation.split(","))):
        path, _at, interface = word.partition("@")
        namespace, _slash, name = path.rpartition("/")
        fields = {"name": name, "namespace": namespace, "interface": interface}
        entries.append({key: value for key, value in fields.items() if value})
    return entries


def _path(entry: Object) -> str:
    return "/".join(map(str, filter(None, [entry.get("namespace"), entry.get("name")])))


def network_names(annotation: str) -> tuple[str, ...]:
    """Return each network's name, after its namespace if that is given."""
    return tuple(map(_path, _entries(annotation)))


def with_networks(annotation: str, names: Iterable[str]) -> str:
    """Return the annotation with further networks, in the form that it has."""
    if _JSON.search(annotation):
        return json.dumps([*_entries(annotation), *_entries(",".join(names))])
    return ",".join(filter(None, [annotation.strip(), *names]))
