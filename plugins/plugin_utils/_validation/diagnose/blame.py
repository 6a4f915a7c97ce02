"""Which end of a failing pair is at fault, by comparison with the pairs that work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

Pair = frozenset[str]


def blame(failed: Collection[Pair], working: Collection[Pair]) -> dict[Pair, Pair]:
    """Return the end to fix for each failing pair, or both ends if the evidence is inconclusive.

    An end is singled out when it fails with several partners and either works with none while its partner works
    with someone, or fails with more of them than its partner does.
    """
    failures = Counter(node for pair in failed for node in pair)
    proven = {node for pair in working for node in pair}

    def suspicion(node: str) -> tuple[bool, int]:
        # Nodes that work with nobody cannot be ranked by their counts, which depend on how many were tried.
        return (True, 0) if node not in proven else (False, failures[node])

    verdicts = {}
    for pair in failed:
        less, more = sorted(pair, key=suspicion)
        decided = suspicion(more) > suspicion(less) and failures[more] > 1
        verdicts[pair] = frozenset([more]) if decided else pair
    return verdicts
