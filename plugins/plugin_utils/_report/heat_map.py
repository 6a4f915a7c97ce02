"""Lay out each rail's paths as a grid of senders by receivers, whose size does not grow with the cluster."""

from __future__ import annotations

import itertools
import math
import statistics
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from .._common.ranges import fold_names
from .._common.text import grouped, unique
from .._common.units import format_gbps
from .._validation.analysis.bandwidth import SHARE_OF_PEERS, SHARE_OF_PEERS_IN_SOFTWARE
from .model import BandwidthData, PathsData, Report, codes_by_host, is_blaming
from .paths import parse_ranges
from .switches import switch_name, switch_order

_MAX_ROWS = 32
_MAX_ROWS_WITH_FIGURES = 16
_MAX_ROWS_IN_CLOSE_UP = 12
_PARTNERS_IN_CLOSE_UP = 3


class Level(IntEnum):
    """A path's result. A cell with several results shows the highest level."""

    PASSED = 1
    FAST = 2
    FAIR = 3
    SLOW = 4
    CRAWLING = 5
    FAILED = 6


SHARES = {Level.FAST: 0.9, Level.FAIR: SHARE_OF_PEERS, Level.SLOW: SHARE_OF_PEERS_IN_SOFTWARE, Level.CRAWLING: 0}
"""The minimum share of the rail's typical bandwidth for each level."""


class Mark(NamedTuple):
    """A result from one node to a range of others. Nodes are positions in the report's list."""

    level: Level
    source: int
    first: int
    last: int
    detail: str = ""
    gbps: float = 0


class Heading(NamedTuple):
    name: str
    blamed: bool
    switch: str


class SwitchSpan(NamedTuple):
    """A switch's heading, over the rows of its nodes."""

    name: str
    rows: int


def _median_gbps(pairs: list[BandwidthData]) -> float | None:
    """Return the median of each node's best bandwidth."""
    best: dict[str, float] = defaultdict(float)
    for pair in pairs:
        best[pair["from"]] = max(best[pair["from"]], pair["gbps"])
    return statistics.median_high(best.values()) if best else None


def _path_marks(paths: PathsData, position: dict[str, int]) -> Iterator[Mark]:
    outcomes = [(Level.PASSED, "passed", paths["passed"])]
    outcomes += [(Level.FAILED, f"{check} failed", peers) for check, peers in paths["failed"].items()]
    for level, detail, peers in outcomes:
        for name, ranges in peers.items():
            yield from (Mark(level, position[name], first, last, detail) for first, last in parse_ranges(ranges))


def _bandwidth_marks(pairs: list[BandwidthData], median_gbps: float, position: dict[str, int]) -> Iterator[Mark]:
    for pair in pairs:
        gbps, target = pair["gbps"], position[pair["to"]]
        share = gbps / median_gbps if median_gbps else 0
        level = next(level for level, minimum in SHARES.items() if share >= minimum)
        yield Mark(level, position[pair["from"]], target, target, format_gbps(gbps), gbps)


def _count_failed(marks: list[Mark]) -> int:
    """Count the failed paths. A path that failed several checks counts once."""
    peers: dict[int, set[int]] = defaultdict(set)
    for mark in marks:
        if mark.level == Level.FAILED:
            peers[mark.source].update(range(mark.first, mark.last + 1))
    return sum(map(len, peers.values()))


def _block_name(names: list[str]) -> str:
    if len(names) < 2:
        return "".join(names)
    together = fold_names(names)
    return f"{names[0]} … {names[-1]}" if "," in together else together


def _blocks(members: list[int], switches: list[str]) -> list[list[int]]:
    """Return the nodes of each row, in the order of their switches. A row mixes switches only if they are too many."""
    on_switch = grouped((switches[member], member) for member in members)
    groups = [on_switch[name] for name in sorted(on_switch, key=switch_order)]
    if len(groups) > _MAX_ROWS:
        step = math.ceil(len(groups) / _MAX_ROWS)
        return [list(itertools.chain(*groups[at : at + step])) for at in range(0, len(groups), step)]
    sizes = itertools.count(math.ceil(len(members) / _MAX_ROWS))
    size = next(size for size in sizes if sum(math.ceil(len(group) / size) for group in groups) <= _MAX_ROWS)
    return [group[at : at + size] for group in groups for at in range(0, len(group), size)]


class Grid:
    """The marks between `members`, grouped by switch, with as many nodes in each cell as it takes to fit them."""

    def __init__(
        self, marks: list[Mark], members: list[int], names: list[str], blamed: set[str], switches: list[str]
    ) -> None:
        blocks = _blocks(members, switches)
        self.nodes_per_cell = max(map(len, blocks))
        self.headings = []
        for block in blocks:
            own, on = [names[member] for member in block], unique(filter(None, (switches[member] for member in block)))
            self.headings.append(Heading(_block_name(own), not blamed.isdisjoint(own), _block_name(list(on))))
        self.switches: dict[int, SwitchSpan] = {}
        """The heading of each switch, by its first row. It is empty if no switch is known."""
        if any(heading.switch for heading in self.headings):
            for name, run in itertools.groupby(range(len(blocks)), lambda row: self.headings[row].switch):
                rows = list(run)
                self.switches[rows[0]] = SwitchSpan(name or "unknown", len(rows))
        self.has_figures = len(blocks) <= _MAX_ROWS_WITH_FIGURES
        self.rows: list[list[Mark | None]] = [[None] * len(blocks) for _block in blocks]
        row_of = {member: row for row, block in enumerate(blocks) for member in block}
        columns = [row_of[member] for member in members]
        for mark in sorted(marks, key=lambda mark: (mark.level, -mark.gbps)):
            if mark.source in row_of:
                for column in set(columns[bisect_left(members, mark.first) : bisect_right(members, mark.last)]):
                    self.rows[row_of[mark.source]][column] = mark


def _worst_nodes(marks: list[Mark]) -> list[int]:
    """Return the nodes with the most bad paths, each with a few of its peers on those paths."""
    partners: dict[int, list[int]] = defaultdict(list)
    weights: Counter[int] = Counter()
    for mark in marks:
        for target in range(mark.first, mark.last + 1)[:_PARTNERS_IN_CLOSE_UP] if mark.level >= Level.SLOW else ():
            for one, other in ((mark.source, target), (target, mark.source)):
                partners[one].append(other)
                weights[one] += mark.level
    leading: set[int] = set()
    chosen: dict[int, None] = {}
    for node, _weight in weights.most_common():
        if others := [other for other in dict.fromkeys(partners[node]) if other not in leading]:
            leading.add(node)
            chosen |= dict.fromkeys([node, *others[:_PARTNERS_IN_CLOSE_UP]])
    return sorted(list(chosen)[:_MAX_ROWS_IN_CLOSE_UP])


class HeatMap:
    """One rail's grids, and the figures that summarise it."""

    def __init__(self, report: Report, paths: PathsData, pairs: list[BandwidthData]) -> None:
        self.fabric, self.rail = paths["fabric"], paths["rail"]
        self.median_gbps = _median_gbps(pairs)
        self.slowest_gbps = min((pair["gbps"] for pair in pairs), default=None)
        latencies = [pair["latency_us"] for pair in pairs if pair["latency_us"] is not None]
        self.latency_us = statistics.median(latencies) if latencies else None

        names = [node["name"] for node in report["nodes"]]
        position = {name: index for index, name in enumerate(names)}
        members = [index for index, node in enumerate(report["nodes"]) if node["fabric"] == self.fabric]
        on_rail = (finding for finding in report["findings"] if self.rail in finding["rails"])
        blamed = codes_by_host(filter(is_blaming, on_rail)).keys() & {names[member] for member in members}
        marks = [*_path_marks(paths, position), *_bandwidth_marks(pairs, self.median_gbps or 0, position)]
        worst = _worst_nodes(marks)
        switches = [switch_name(node, self.rail) for node in report["nodes"]]
        self.failed_paths = _count_failed(marks)
        self.has_problem = bool(worst or blamed)
        self.whole = Grid(marks, members, names, blamed, switches) if marks else None
        """None if nothing was tested on the rail."""
        self.close_up = Grid(marks, worst, names, blamed, switches) if worst and len(members) > _MAX_ROWS else None
        """The nodes of the worst paths, one per row, if `whole` has several nodes in a cell."""


def heat_maps(report: Report) -> list[HeatMap]:
    measured = report["measurements"]["bandwidth"] if "measurements" in report else []
    pairs = grouped(((pair["fabric"], pair["rail"]), pair) for pair in measured)
    return [HeatMap(report, paths, pairs[paths["fabric"], paths["rail"]]) for paths in report.get("paths", ())]
