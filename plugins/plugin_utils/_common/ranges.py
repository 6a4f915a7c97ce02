"""Write numbers and node names as ranges."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable


def format_ranges(numbers: Iterable[int], width: int = 0) -> str:
    """Return the numbers as text such as `0-3,7`, each padded with zeros to `width` digits."""
    ranges = []
    for _offset, pairs in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _index, number in pairs)
        ranges.append(f"{first:0{width}}-{rest[-1]:0{width}}" if rest else f"{first:0{width}}")
    return ",".join(ranges)


def fold_names(names: Iterable[str]) -> str:
    """Return the names as a Slurm node list: gpu01, gpu02 and gpu07 give `gpu[01-02,07]`."""
    numbered: dict[tuple[str, int], set[int]] = defaultdict(set)
    for name in names:
        match = re.fullmatch(r"(.*\D)(\d{1,9})", name, re.ASCII)
        stem, digits = match.groups() if match else (name, "")
        numbered[stem, len(digits)].add(int(digits or 0))
    parts = []
    for (stem, width), numbers in sorted(numbered.items()):
        spans = format_ranges(numbers, width)
        parts.append(stem if not width else f"{stem}[{spans}]" if len(numbers) > 1 else stem + spans)
    return ",".join(parts)
