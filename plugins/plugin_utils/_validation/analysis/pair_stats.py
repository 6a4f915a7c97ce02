"""Which nodes a rail's pair tests clear, and which they leave suspect."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from functools import cached_property
from typing import TypeVar

from ....module_utils._model.traffic import FlowResult
from ..._cluster.topology import Fabric
from ..._common.text import grouped
from ..._config.rails import Rail

Pair = tuple[str, str]
T = TypeVar("T", bound="PairStats")


class PairStats(ABC):
    def __init__(self, fabric: Fabric, rail: Rail) -> None:
        self.fabric, self.rail = fabric, rail
        tests = defaultdict(list)
        for node in fabric.nodes.values():
            for result in node.record.flow_results:
                if result.rail == rail.name and result.peer in fabric.nodes and self.counts(result):
                    tests[node.name, result.peer].append(result)
        self.tests: dict[Pair, list[FlowResult]] = dict(tests)

    @classmethod
    def of(cls: type[T], fabric: Fabric, rail: Rail) -> T:
        """Return the rail's statistics, computed once for the planner, the rules and the report."""
        if (key := (cls, rail.name)) not in fabric.cache:
            fabric.cache[key] = cls(fabric, rail)
        tests: T = fabric.cache[key]
        return tests

    @abstractmethod
    def counts(self, result: FlowResult) -> bool:
        """Return whether that test measured this quantity."""

    @abstractmethod
    def shortfall(self, pair: Pair) -> str | None:
        """Return a phrase for the threshold that this pair misses, or None."""

    @cached_property
    def slow(self) -> list[Pair]:
        return [pair for pair in self.tests if self.shortfall(pair)]

    @cached_property
    def slow_with(self) -> dict[str, list[Pair]]:
        return dict(grouped((name, pair) for pair in self.slow for name in pair))

    @cached_property
    def proven(self) -> set[str]:
        """The nodes that are fast with at least one peer."""
        return {name for pair in self.tests.keys() - self.slow for name in pair}

    @cached_property
    def slow_links(self) -> list[Pair]:
        """The pairs that were slow in a retest too, though both nodes are fast with others."""
        return [pair for pair in self.slow if len(self.tests[pair]) > 1 and self.proven.issuperset(pair)]

    @cached_property
    def suspects(self) -> list[str]:
        """The nodes that are fast with no peer, and have been slow more than once."""
        counts = Counter(name for pair in self.slow for name in pair for _result in self.tests[pair])
        return [name for name, count in counts.items() if count > 1 and name not in self.proven]
