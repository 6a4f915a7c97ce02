"""Benchmark results, and the table that shows them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class BenchError(Exception):
    """A run did not do what it was timed for."""


class Figure(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None
    """None where there is no target."""

    def __str__(self) -> str:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return f"| {self.measure} | {self.result} | {self.target} | {verdict} |"


def table(figures: Iterable[Figure]) -> str:
    return "\n".join(["| Measure | Result | Target | |", "|---|---|---|---|", *map(str, figures)])
