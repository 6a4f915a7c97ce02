"""What a rail's latency tests measured, and what they should have."""

from __future__ import annotations

import statistics
from functools import cached_property

from ....module_utils._model.traffic import FlowResult
from ..._common.units import format_latency
from .pair_stats import Pair, PairStats

_TIMES_THE_PEERS = 3
# What further switches add, or in software a busy CPU. Soft-RoCE's two ends both poll, and may share one.
_ALLOWANCE_US = {"infiniband": 10, "roce": 10, "tcp": 1000, "soft_roce": 50_000}


class LatencyStats(PairStats):
    def counts(self, result: FlowResult) -> bool:
        return result.latency_us is not None

    @cached_property
    def best(self) -> dict[Pair, float]:
        return {pair: min(result.latency_us or 0 for result in results) for pair, results in self.tests.items()}

    @cached_property
    def median_us(self) -> float:
        """The median of the nodes' best."""
        worst_first = sorted(self.best, key=self.best.__getitem__, reverse=True)
        return statistics.median_low({name: self.best[pair] for pair in worst_first for name in pair}.values())

    def shortfall(self, pair: Pair) -> str | None:
        if limit := self.rail.max_latency_us:
            return f"fabric_networks allows {format_latency(limit)}" if self.best[pair] > limit else None
        if self.best[pair] > _TIMES_THE_PEERS * self.median_us + _ALLOWANCE_US[self.fabric.transport]:
            return f"most nodes have {format_latency(self.median_us)}"
        return None
