"""What most nodes have, to compare one node with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value", bound=Hashable)


def majority(values: Mapping[Key, Value], better: Callable[[Value], Any] = lambda value: value) -> tuple[Value, str]:
    """Return the most common value, and a phrase for how many nodes have it. A tie goes to the better value."""
    counts = Counter(values.values())
    value = max(counts, key=lambda value: (counts[value], better(value)))
    return value, f"{counts[value]} of {len(values)} nodes {'has' if counts[value] == 1 else 'have'}"
