"""Lay out an all-reduce chart: message size on a logarithmic axis, bus bandwidth on a linear one."""

from __future__ import annotations

import math

from .._common.units import format_busbw
from .model import SizeData

_MAX_LABELS = 7


def format_size(count: int) -> str:
    power = min((count.bit_length() - 1) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _round_step(peak: float) -> float:
    """Return a round axis step that reaches the peak in at most five steps."""
    unit = 10.0 ** math.floor(math.log10(peak / 5))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= peak)


class Curve:
    """A chart's points and axis labels, in the coordinates of its SVG."""

    left, right, top, bottom = 76, 490, 12, 190

    def __init__(self, sizes: list[SizeData], peak: float) -> None:
        step = _round_step(peak)
        steps = math.ceil(peak / step)
        low, high = math.log(sizes[0]["bytes"]), math.log(sizes[-1]["bytes"])

        def x(size: SizeData) -> float:
            return round(self.left + (math.log(size["bytes"]) - low) / (high - low) * (self.right - self.left), 1)

        def y(gbytes_s: float) -> float:
            return round(self.bottom - gbytes_s / (steps * step) * (self.bottom - self.top), 1)

        labelled = sizes[:: -math.ceil(len(sizes) / _MAX_LABELS)]
        self.points = [(x(size), y(size["busbw_gbytes_s"])) for size in sizes]
        self.x_labels = [(x(size), format_size(size["bytes"])) for size in labelled]
        self.y_labels = [(y(at * step), format_busbw(at * step) if at else "0") for at in range(steps + 1)]


def curve(sizes: list[SizeData]) -> Curve | None:
    """Return the chart, or None if there is no line to draw: one size only, or one rank, which has no bus bandwidth."""
    peak = max((size["busbw_gbytes_s"] for size in sizes), default=0)
    return Curve(sizes, peak) if len(sizes) > 1 and peak else None
