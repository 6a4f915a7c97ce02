"""Convert the model's dataclasses to and from JSON data, checking every type when decoding."""

from __future__ import annotations

import dataclasses
import functools
import sys
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

T = TypeVar("T")

_STORED_AS = "stored_as"


def stored_as(key: str) -> dict[str, str]:
    """Return the metadata of a field that is stored under `key`, so that a rename does not change stored files."""
    return {_STORED_AS: key}


@functools.lru_cache(maxsize=None)
def _fields(model: Any) -> dict[str, Any]:
    """Return the model's fields by their keys in JSON."""
    return {field.metadata.get(_STORED_AS, field.name): field for field in dataclasses.fields(model)}


@functools.lru_cache(maxsize=None)
def _split(text: str, separator: str) -> list[str]:
    """Split an annotation at the separators that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "[") - (character == "]")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


_SCALARS: dict[str, Any] = {"str": str, "int": int, "float": (int, float), "bool": bool, "Any": object}
# Python's JSON parser accepts NaN, and numbers so large that arithmetic on them overflows.
_NUMBERS, _MAX_NUMBER = ("int", "float"), 1e30


def _build(annotation: str, value: Any, names: dict[str, Any]) -> Any:
    # Python 3.8 cannot evaluate `tuple[str, ...] | None`, so annotations are read as text.
    annotation, *alternatives = _split(annotation, "|")
    if value is None and "None" in alternatives:
        return None
    kind, _bracket, inside = annotation.partition("[")
    arguments = _split(inside[:-1], ",")
    if kind == "tuple" and isinstance(value, (list, tuple)):
        kinds = arguments[:1] * len(value) if arguments[-1] == "..." else arguments
        if len(kinds) == len(value):
            return tuple(_build(item_kind, item, names) for item_kind, item in zip(kinds, value))
    elif kind == "dict" and isinstance(value, dict):
        return {key: _build(arguments[1], item, names) for key, item in value.items()}
    elif get_origin(names.get(kind)) is Literal:
        if value in get_args(names[kind]):
            return value
    elif kind in names and kind not in _SCALARS:
        return decode(names[kind], value)
    elif kind in _SCALARS and isinstance(value, _SCALARS[kind]) and (kind not in _NUMBERS or abs(value) < _MAX_NUMBER):
        return value
    raise ValueError(f"expected {annotation}, got {value!r:.60}")


def decode(model: type[T], data: Any) -> T:
    """Return the dataclass `model` made from `data`, or raise ValueError naming the field that does not fit."""
    if not isinstance(data, dict):
        raise ValueError(f"expected {model.__name__}, got {data!r:.60}")
    names = vars(sys.modules[model.__module__])
    values = {}
    for key, field in _fields(cast(Any, model)).items():
        if key in data:
            try:
                values[field.name] = _build(str(field.type), data[key], names)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
    try:
        return model(**values)
    except TypeError as error:
        raise ValueError(str(error)) from None


def encode(value: Any) -> Any:
    """Return a dataclass's fields by their keys in JSON. This is the `default` hook for json.dumps."""
    return {key: getattr(value, field.name) for key, field in _fields(value.__class__).items()}
