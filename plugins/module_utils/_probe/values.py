"""The int32 values that the ranks sum. They are made and checked on the CPU, so a bad GPU cannot vouch for itself."""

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
    return _pattern(count, 1, rank + 1)


def find_wrong_values(result: bytearray, world_size: int) -> str | None:
    """Compare with the sum of every rank's `contribution`. Integers make it exact in any order."""
    sums = _pattern(len(result) // VALUE_BYTES, world_size, world_size * (world_size + 1) // 2)
    if result == sums:
        return None
    found, expected = memoryview(result).cast("i"), memoryview(sums).cast("i")
    differs = bytes(map(operator.ne, found, expected))
    first = differs.index(1)
    return (
        f"{differs.count(1)} of {len(found)} values are wrong: element {first} is {found[first]}, not {expected[first]}"
    )
