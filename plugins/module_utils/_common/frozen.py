"""Frozen dataclasses whose methods are generated when the class is first used.

`dataclass` compiles six methods for each class. For the whole model that takes longer than observing a node, and a
process uses few of the classes that it imports.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

_GENERATED = (
    "__init__",
    "__repr__",
    "__eq__",
    "__hash__",
    "__setattr__",
    "__delattr__",
    "__dataclass_fields__",
    "__dataclass_params__",
)
_OF_ONE_CLASS = ("__dict__", "__weakref__", "__doc__")
_BODIES: dict[type, dict[str, Any]] = {}
"""The classes that have no methods yet, each with what its body defined."""

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_options: Any) -> Any:
        return lambda function: function


def _generate(model: type) -> None:
    if body := _BODIES.get(model):
        # A copy is made into the dataclass, so that another thread never finds the model without one of its methods.
        copy: type = dataclass(frozen=True)(type(model.__name__, (), body))
        for name, value in vars(copy).items():
            if name not in _OF_ONE_CLASS:
                setattr(model, name, value)
        _BODIES.pop(model, None)


def generate_all() -> None:
    """Generate the methods of every class now, as a process should before it forks many workers."""
    for model in list(_BODIES):
        _generate(model)


class _Placeholder:
    """Stands for a generated attribute until one of its class's is read."""

    def __init__(self, model: type, name: str) -> None:
        self._model, self._name = model, name

    def __get__(self, instance: Any, owner: type) -> Any:
        _generate(self._model)
        value = vars(self._model)[self._name]
        return value.__get__(instance, owner) if callable(value) else value


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(model: type[T]) -> type[T]:
    """Do what `dataclass(frozen=True)` does, for a class with no base class."""
    body = {name: value for name, value in vars(model).items() if name not in _OF_ONE_CLASS}
    # Without a docstring, `dataclass` would compute one.
    _BODIES[model] = {**body, "__doc__": model.__name__}
    for name in _GENERATED:
        setattr(model, name, _Placeholder(model, name))
    return model
