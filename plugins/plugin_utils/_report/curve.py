"""Lay out an all-reduce chart: message size on a logarithmic axis, bus bandwidth on a linear one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._common.units import format_busbw
from .model import SizeData

_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 490, 12, 190
_MAX_LABELS = 7


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float]]
    x_labels: list[tuple[float, str]]
    y_labels: list[tuple[float, str]]
    left: int = _LEFT
    right: int = _RIGHT
    bottom: int = _BOTTOM


def format_size(count: int) -> str:
    power = min((count.bit_length() - 1) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _round_step(peak: float) -> float:
    """Return a round axis step that reaches the peak in at most five steps."""
    unit = 10.0 ** math.floor(math.log10(peak / 5))
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= peak)


def curve(sizes: list[SizeData]) -> Curve | None:
    """Return the chart, or None if there is no line to draw: one size only, or one rank, which has no bus bandwidth."""
    peak = max((size["busbw_gbytes_s"] for size in sizes), default=0)
    if len(sizes) < 2 or not peak:
        return None
    step = _round_step(peak)
    steps = math.ceil(peak / step)
    low, high = math.log(sizes[0]["bytes"]), math.log(sizes[-1]["bytes"])

    def x(size: SizeData) -> float:
        return round(_LEFT + (math.log(size["bytes"]) - low) / (high - low) * (_RIGHT - _LEFT), 1)

    def y(gbytes_s: float) -> float:
        return round(_BOTTOM - gbytes_s / (steps * step) * (_BOTTOM - _TOP), 1)

    labelled = sizes[:: -math.ceil(len(sizes) / _MAX_LABELS)]
    return Curve(
        points=[(x(size), y(size["busbw_gbytes_s"])) for size in sizes],
        x_labels=[(x(size), format_size(size["bytes"])) for size in labelled],
        y_labels=[(y(at * step), format_busbw(at * step) if at else "0") for at in range(steps + 1)],
    )
