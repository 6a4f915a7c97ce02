"""Errors and link flaps between two runs, across restarts and counters that were cleared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._model.snapshot import Counters
from .._cluster.topology import Node
from .._findings.finding import Finding
from .._validation.diagnose.counters import FLAPS, cable_finding, devices_of

# Bringing a link up takes it down once or twice.
_FLAPS_OF_A_START = 2
_FEWEST_ERRORS = 10
_ONLY_IN_THE_KERNEL = "carrier_down_count"


class Rise(NamedTuple):
    node: str
    rail: str
    device: str
    counter: str
    rise: int
    reset: bool


def _is_older(one: Counters, other: Counters) -> bool:
    """Of two runs at once, the one that read first may end last."""
    return one.boot_id == other.boot_id and one.uptime_s < other.uptime_s


def rises(node: Node, before: Counters | None) -> Iterator[Rise]:
    now = node.host.counters
    if not before or _is_older(now, before):
        return
    restarted = now.boot_id != before.boot_id
    for rail, place in node.rails.items():
        for device in devices_of(place):
            for counter, value in now.of.get(device, {}).items():
                if (old := before.of.get(device, {}).get(counter)) is None:
                    continue
                # An adapter that kept its power through a restart may keep its counts.
                reset = value < old or (restarted and (value != old or counter == _ONLY_IN_THE_KERNEL))
                if rise := value if reset else value - old:
                    yield Rise(node.name, rail, device, counter, rise, reset)


def _matters(item: Rise) -> bool:
    if item.counter in FLAPS:
        return item.rise > (_FLAPS_OF_A_START if item.reset else 0)
    return item.rise >= _FEWEST_ERRORS


def findings(node: Node, risen: list[Rise], under_repair: set[str]) -> Iterator[Finding]:
    by_rail = defaultdict(list)
    for item in filter(_matters, risen):
        by_rail[item.rail].append(item)
    for rail, items in by_rail.items():
        if rail not in under_repair and node.wants("node"):
            finding = cable_finding(node, rail, {item.counter: item.rise for item in items}, "Since the last run")
            cleared = "The node restarted or its counters were cleared, so there may have been more."
            yield replace(finding, evidence=(cleared,) if any(item.reset for item in items) else ())


def remembered(node: Node, before: Counters | None) -> Counters:
    """As the run left them, since it reports by itself what rose while it ran."""
    latest = node.record.counters or node.host.counters
    if before and _is_older(latest, before):
        return before
    on_rails = {device for place in node.rails.values() for device in devices_of(place)}
    return replace(latest, of={device: counts for device, counts in latest.of.items() if device in on_rails})
