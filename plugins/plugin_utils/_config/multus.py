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


def _extended(annotation: str, entries: list[Object]) -> str:
    """Return the annotation with further entries, in the form that it has unless they need JSON."""
    if _JSON.search(annotation) or any(entry.keys() - {"name", "namespace", "interface"} for entry in entries):
        return json.dumps([*_entries(annotation), *entries])
    words = (f"{_path(entry)}@{entry.get('interface', '')}".rstrip("@") for entry in entries)
    return ",".join(filter(None, [annotation.strip(), *words]))


def with_networks(annotation: str, names: Iterable[str]) -> str:
    return _extended(annotation, _entries(",".join(names)))


def _beyond(annotation: str, others: Iterable[str]) -> list[Object]:
    """Return the entries that are left when those of the other annotations are taken away, by their names."""
    names, left = [entry["name"] for other in others for entry in _entries(other)], []
    for entry in _entries(annotation):
        if entry["name"] in names:
            names.remove(entry["name"])
        else:
            left.append(entry)
    return left


def patched_networks(own: str, wanted: str, of_job: Iterable[str]) -> str:
    """Return a template's annotation with what a patch adds. `of_job` has the annotations of all its templates.

    A patch that lacks one of the template's networks was made for another, so it adds only what is new to the job.
    """
    added = _beyond(wanted, of_job if _beyond(own, [wanted]) else [own])
    return _extended(own, added) if added else own
