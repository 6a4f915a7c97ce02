"""The int32 values that the ranks sum. They are generated and checked on the CPU, so a bad GPU cannot hide errors."""

from __future__ import annotations

import operator
from array import array

VALUE_BYTES = 4
# A prime, so that a block of values in the wrong place does not look right.
_PERIOD = 251


def _pattern(count: int, step: int, first: int) -> bytearray:
    period = bytearray(array("i", range(first, first + _PERIOD * step, step)))
    values = period * (count // _PERIOD + 1)
    del values[count * VALUE_BYTES :]
    return values


def contribution(count: int, rank: int) -> bytearray:
    """Return the `count` values that this rank adds to the sum."""
    return _pattern(count, 1, rank + 1)


def find_wrong_values(result: bytearray, world_size: int) -> str | None:
    """Describe how `result` differs from the sum of all contributions, if it does.

    Integer sums are exact in any order.
    """
    sums = _pattern(len(result) // VALUE_BYTES, world_size, world_size * (world_size + 1) // 2)
    if result == sums:
        return None
    found, expected = memoryview(result).cast("i"), memoryview(sums).cast("i")
    differs = bytes(map(operator.ne, found, expected))
    first = differs.index(1)
    return (
        f"{differs.count(1)} of {len(found)} values are wrong: element {first} is {found[first]}, not {expected[first]}"
    )
