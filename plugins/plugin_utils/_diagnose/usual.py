"""What most nodes have, to compare one node with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from .._cluster.layout import Attachment, Fabric, Node
from .finding import Finding

Key = TypeVar("Key")
Value = TypeVar("Value", bound=Hashable)


def usual(values: Mapping[Key, Value], better: Callable[[Value], Any] = lambda value: value) -> tuple[Value, str]:
    """The commonest value, and words for how many have it. A tie goes to the better one."""
    counts = Counter(values.values())
    value = max(counts, key=lambda value: (counts[value], better(value)))
    return value, f"{counts[value]} of {len(values)} nodes {'has' if counts[value] == 1 else 'have'}"


def sound_places(fabric: Fabric, rail: str, earlier: list[Finding]) -> dict[Node, Attachment]:
    """The nodes that have no error on this rail so far."""
    broken = {host for finding in earlier if finding.is_error and finding.rail == rail for host in finding.hosts}
    return {node: node.rails[rail] for node in fabric.nodes.values() if node.name not in broken}
