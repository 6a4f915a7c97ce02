"""Count errors and link flaps between two runs, allowing for reboots and cleared counters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._model.snapshot import Counters
from .._cluster.topology import Node
from .._common.text import grouped
from .._findings.finding import Finding
from .._report.model import CounterRise
from .._validation.diagnose.counters import FLAP_COUNTERS, cable_finding, devices_of

# Bringing a link up takes it down once or twice.
_FLAPS_AT_LINK_UP = 2
_MIN_ERRORS = 10
_KERNEL_COUNTER = "carrier_down_count"


def _is_older(one: Counters, other: Counters) -> bool:
    """Return whether `one` was read before `other`. Of two concurrent runs, the one that read first may end last."""
    return one.boot_id == other.boot_id and one.uptime_s < other.uptime_s


def rises(node: Node, before: Counters | None) -> Iterator[CounterRise]:
    """Yield each counter on the node's rails that rose since `before`."""
    now = node.host.counters
    if not before or _is_older(now, before):
        return
    rebooted = now.boot_id != before.boot_id
    for rail, attachment in node.rails.items():
        for device in devices_of(attachment):
            for counter, value in now.of.get(device, {}).items():
                if (old := before.of.get(device, {}).get(counter)) is None:
                    continue
                # A NIC that stays powered through a reboot may keep its counters.
                reset = value < old or (rebooted and (value != old or counter == _KERNEL_COUNTER))
                if rise := value if reset else value - old:
                    yield CounterRise(node=node.name, rail=rail, device=device, counter=counter, rise=rise, reset=reset)


def _is_significant(item: CounterRise) -> bool:
    if item["counter"] in FLAP_COUNTERS:
        return item["rise"] > (_FLAPS_AT_LINK_UP if item["reset"] else 0)
    return item["rise"] >= _MIN_ERRORS


def findings(node: Node, risen: list[CounterRise], under_repair: set[str]) -> Iterator[Finding]:
    """Yield a warning for each rail whose counters rose significantly, unless it is under repair."""
    by_rail = grouped((item["rail"], item) for item in filter(_is_significant, risen))
    for rail, items in by_rail.items():
        if rail not in under_repair and node.wants("node"):
            finding = cable_finding(node, rail, {item["counter"]: item["rise"] for item in items}, "Since the last run")
            cleared = "The node rebooted or its counters were cleared, so there may have been more."
            yield replace(finding, evidence=(cleared,) if any(item["reset"] for item in items) else ())


def updated(node: Node, before: Counters | None) -> Counters:
    """Return the counters to store: those at the end of the run, which itself reports what rose while it ran."""
    latest = node.record.counters or node.host.counters
    if before and _is_older(latest, before):
        return before
    on_rails = {device for attachment in node.rails.values() for device in devices_of(attachment)}
    return replace(latest, of={device: counts for device, counts in latest.of.items() if device in on_rails})
