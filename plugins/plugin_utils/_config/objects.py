"""Read the fields of Kubernetes objects, which a user has written and may have got wrong."""

from __future__ import annotations

import re
from typing import Any

from .._common.errors import SettingsError

Object = dict[str, Any]

_KINDS = {dict: "a mapping", list: "a list", str: "text", int: "a whole number", bool: "true or false"}
_PLACEHOLDER = re.compile(r"\$\{?\w|\{\{|^<.*>$|^__\w+__$")
_QUANTITY = re.compile(r"\+?(\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE]([-+]?\d{1,2})|([KMGTPE]i|[mkMGTPE]))?")
RENDER_IT = "Render it first, as with `helm template`, `kubectl kustomize` or envsubst."


def _wrong_value(path: str, value: Any, expected: str) -> SettingsError:
    if isinstance(value, str) and _PLACEHOLDER.search(value):
        return SettingsError(f"In the manifest, {path} has a placeholder where {expected} belongs. {RENDER_IT}")
    return SettingsError(f"In the manifest, {path} must be {expected}.")


def field_of(parent: Object, path: str, kind: type, default: Any = None) -> Any:
    """Return the field at a dotted path. If it is absent or null, return the default, or else an empty value."""
    before, _dot, key = path.rpartition(".")
    value = (field_of(parent, before, dict) if before else parent).get(key)
    if value is None:
        return kind() if default is None else default
    if type(value) is not kind:
        raise _wrong_value(path, value, _KINDS[kind])
    return value


def items_of(parent: Object, path: str, by: str = "") -> list[Object]:
    """Return a list of mappings. With `by`, each must have text under that key."""
    items: list[Object] = field_of(parent, path, list)
    if not all(isinstance(item, dict) and (not by or isinstance(item.get(by), str)) for item in items):
        raise SettingsError(f"In the manifest, each item of {path} " + (f"needs a {by}." if by else "is a mapping."))
    return items


def name_of(item: Object) -> str:
    """Return an object's name. Where the API server will complete it, `xxxxx` stands for the random part."""
    prefix = field_of(item, "metadata.generateName", str)
    return str(field_of(item, "metadata.name", str) or (prefix and f"{prefix}xxxxx"))


def quantity(name: str, value: Any) -> float:
    """Return the number that a quantity such as `4`, `500m` or `16Gi` stands for."""
    if not (found := _QUANTITY.fullmatch(str(value))):
        raise _wrong_value(name, value, "a quantity")
    suffix = found[3] or ""
    power = -1 if suffix == "m" else " KMGTPE".index(suffix[:1].upper() or " ")
    return float(float(f"{found[1]}e{found[2] or 0}") * (1024 if suffix.endswith("i") else 1000) ** power)
