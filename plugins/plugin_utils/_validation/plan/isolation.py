"""Who reduces with whom after a whole group failed or was slow. All the pairs of a round run at once."""

from __future__ import annotations

from collections import deque

from ..analysis.isolation import FaultIsolation

Members = tuple[str, ...]


def pairs(search: FaultIsolation) -> list[Members]:
    """First across the halves of the inventory, then each node still in doubt with a cleared one, or a new partner."""
    if not search.trouble or len(search.first.members) < 3:
        return []
    names = search.undecided
    if not search.pairs:
        return list(zip(names[: len(names) // 2], names[len(names) // 2 :], strict=False))
    # Once every node has been bad with two others, more partners would say the same.
    if not search.cleared and len(names) > 4 and len(search.pairs) >= len(names) - 1:
        return []
    tried = {frozenset(pair.members) for pair in search.pairs}
    cleared = deque(name for name in search.first.members if name in search.cleared)
    chosen: list[Members] = []
    waiting: list[str] = []
    for name in names:
        pool = cleared or waiting
        partner = next(
            (other for other in pool if frozenset((name, other)) not in tried), cleared[0] if cleared else None
        )
        if partner:
            pool.remove(partner)
            chosen.append((partner, name))
        else:
            waiting.append(name)
    return chosen


def repeat(search: FaultIsolation) -> list[Members]:
    """A slow group in which no node stands out runs once more, since noise may have slowed it."""
    return [search.first.members] if search.trouble == "slow" and not search.culprits else []
