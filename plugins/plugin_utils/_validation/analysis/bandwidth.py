"""What a rail's bandwidth tests measured, and what they should have."""

from __future__ import annotations

import statistics
from collections import defaultdict
from functools import cached_property

from ....module_utils._model.traffic import FlowResult
from ..._common.units import format_gbps
from .pair_stats import Pair, PairStats

# Headers, line coding and a NIC on the far CPU socket all cost something.
_SHARE_OF_LINK = 0.6
SHARE_OF_PEERS = 0.7
# TCP and soft-RoCE go as fast as the CPUs allow at that moment.
SHARE_OF_PEERS_IN_SOFTWARE = 0.35


def _best(results: list[FlowResult]) -> float:
    """Return the rate of the slower direction. Noise only slows a test, so each direction's best counts."""
    return min(max(result.sent_gbps for result in results), max(result.received_gbps for result in results))


def _median_node(of_pair: dict[Pair, float]) -> float:
    """Return the median of the nodes' best rates, which a slow node's partners do not drag down."""
    of_node: dict[str, float] = defaultdict(float)
    for pair, gbps in of_pair.items():
        for name in pair:
            of_node[name] = max(of_node[name], gbps)
    return statistics.median_high(of_node.values() or [0])


class BandwidthStats(PairStats):
    def counts(self, result: FlowResult) -> bool:
        return not result.error

    @cached_property
    def best(self) -> dict[Pair, float]:
        return {pair: _best(results) for pair, results in self.tests.items()}

    @cached_property
    def median_gbps(self) -> float:
        return _median_node(self.best)

    @cached_property
    def _peers_gbps(self) -> float:
        """The typical rate in the first round. Faster retests must not raise the bar for pairs that had none."""
        firsts = {pair: [result for result in results if not result.retest] for pair, results in self.tests.items()}
        return _median_node({pair: _best(results) for pair, results in firsts.items() if results})

    @cached_property
    def crowded(self) -> list[Pair]:
        """The pairs that were slow in their one test, though both nodes are fast with others."""
        return [pair for pair in self.slow if len(self.tests[pair]) == 1 and self.proven.issuperset(pair)]

    def _link_gbps(self, name: str) -> float:
        port = self.fabric.nodes[name].rails[self.rail.name].port
        if not port or port.driver == "rxe" or not self.fabric.rdma:
            return 0
        return min(port.rate_gbps or 0, port.pci.speed_gts * port.pci.width if port.pci else float("inf"))

    def shortfall(self, pair: Pair) -> str | None:
        gbps, link_gbps = self.best[pair], min(map(self._link_gbps, pair))
        if gbps < self._peers_gbps * (SHARE_OF_PEERS if link_gbps else SHARE_OF_PEERS_IN_SOFTWARE):
            return f"most nodes reach {format_gbps(self._peers_gbps)}"
        if gbps < (self.rail.min_gbps or 0):
            return f"fabric_networks requires {format_gbps(self.rail.min_gbps or 0)}"
        if gbps < link_gbps * _SHARE_OF_LINK and not self.rail.min_gbps:
            return f"the link and its PCIe slot carry {format_gbps(link_gbps)}"
        return None if gbps else "small transfers pass"
