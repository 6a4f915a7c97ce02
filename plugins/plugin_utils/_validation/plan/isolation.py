"""Choose the retests after a whole group failed or was slow. All the pairs of a round run at once."""

from __future__ import annotations

from collections import deque

from ..analysis.isolation import FaultIsolation

Members = tuple[str, ...]


def pairs(isolation: FaultIsolation) -> list[Members]:
    """Return the next round's pairs.

    The first round pairs the halves of the inventory. Later ones pair each suspect with a cleared node, or else a new
    partner.
    """
    if not isolation.symptom or len(isolation.first.members) < 3:
        return []
    names = isolation.undecided
    if not isolation.pairs:
        return list(zip(names[: len(names) // 2], names[len(names) // 2 :], strict=False))
    # Once every node has been bad with two others, more partners would say the same.
    if not isolation.cleared and len(names) > 4 and len(isolation.pairs) >= len(names) - 1:
        return []
    tried = {frozenset(pair.members) for pair in isolation.pairs}
    cleared = deque(name for name in isolation.first.members if name in isolation.cleared)
    chosen: list[Members] = []
    waiting: list[str] = []
    for name in names:
        pool = cleared or waiting
        untried = (other for other in pool if frozenset((name, other)) not in tried)
        if partner := next(untried, cleared[0] if cleared else None):
            pool.remove(partner)
            chosen.append((partner, name))
        else:
            waiting.append(name)
    return chosen


def repeat(isolation: FaultIsolation) -> list[Members]:
    """Return a slow group once more if no node was singled out, since noise may have slowed it."""
    return [isolation.first.members] if isolation.symptom == "slow" and not isolation.culprits else []
