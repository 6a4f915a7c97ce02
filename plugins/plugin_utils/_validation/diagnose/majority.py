"""What most nodes have, to compare one node with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value", bound=Hashable)


def majority(values: Mapping[Key, Value], better: Callable[[Value], Any] = lambda value: value) -> tuple[Value, str]:
    """The commonest value, and words for how many have it. A tie goes to the better one."""
    counts = Counter(values.values())
    value = max(counts, key=lambda value: (counts[value], better(value)))
    return value, f"{counts[value]} of {len(values)} nodes {'has' if counts[value] == 1 else 'have'}"
