"""Convert the model's dataclasses to and from JSON data, checking every type when decoding."""

from __future__ import annotations

import dataclasses
import functools
import sys
from typing import Any, Callable, Literal, NoReturn, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
_Decoder = Callable[[Any], Any]

_STORED_AS = "stored_as"


def stored_as(key: str) -> dict[str, str]:
    """Return the metadata of a field that is stored under `key`, so that a rename does not change stored files."""
    return {_STORED_AS: key}


@functools.lru_cache(maxsize=None)
def _fields(model: Any) -> list[tuple[str, str, Any]]:
    """Return the key in JSON, the name and the annotation of each of the model's fields."""
    return [(field.metadata.get(_STORED_AS, field.name), field.name, field.type) for field in dataclasses.fields(model)]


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


def _refuse(annotation: str, value: Any) -> NoReturn:
    raise ValueError(f"expected {annotation}, got {value!r:.60}")


def _tuple_decoder(annotation: str, items: list[_Decoder], repeats: bool) -> _Decoder:
    def decode_tuple(value: Any) -> Any:
        if not isinstance(value, (list, tuple)) or not (repeats or len(value) == len(items)):
            _refuse(annotation, value)
        return tuple(map(items[0], value) if repeats else [decoder(item) for decoder, item in zip(items, value)])

    return decode_tuple


@functools.lru_cache(maxsize=None)
def _decoder(text: str, module: str) -> _Decoder:
    """Return the function that decodes a value with this annotation, whose names are those of the module."""
    # Python 3.8 cannot evaluate `tuple[str, ...] | None`, so annotations are read as text.
    annotation, *alternatives = _split(text, "|")
    if "None" in alternatives:
        present = _decoder(annotation, module)
        return lambda value: None if value is None else present(value)
    kind, _bracket, inside = annotation.partition("[")
    arguments, refuse = _split(inside[:-1], ","), functools.partial(_refuse, annotation)
    if kind == "tuple":
        items = [_decoder(argument, module) for argument in arguments if argument != "..."]
        return _tuple_decoder(annotation, items, repeats=arguments[-1] == "...")
    if kind == "dict":
        item = _decoder(arguments[1], module)
        return lambda value: dict(zip(value, map(item, value.values()))) if isinstance(value, dict) else refuse(value)
    if kind in _SCALARS:
        types = _SCALARS[kind]
        if kind in _NUMBERS:
            return lambda value: value if isinstance(value, types) and abs(value) < _MAX_NUMBER else refuse(value)
        return lambda value: value if isinstance(value, types) else refuse(value)
    named = vars(sys.modules[module]).get(kind)
    if get_origin(named) is Literal:
        choices = get_args(named)
        return lambda value: value if value in choices else refuse(value)
    return functools.partial(decode, named) if named else refuse


@functools.lru_cache(maxsize=None)
def _field_decoders(model: Any) -> list[tuple[str, str, _Decoder]]:
    return [(key, name, _decoder(str(annotation), model.__module__)) for key, name, annotation in _fields(model)]


def decode(model: type[T], data: Any) -> T:
    """Return the dataclass `model` made from `data`, or raise ValueError naming the field that does not fit."""
    if not isinstance(data, dict):
        _refuse(model.__name__, data)
    values = {}
    for key, name, decoder in _field_decoders(cast(Any, model)):
        if key in data:
            try:
                values[name] = decoder(data[key])
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
    try:
        return model(**values)
    except TypeError as error:
        raise ValueError(str(error)) from None


def encode(value: Any) -> Any:
    """Return a dataclass's fields by their keys in JSON. This is the `default` hook for json.dumps."""
    return {key: getattr(value, name) for key, name, _annotation in _fields(value.__class__)}
