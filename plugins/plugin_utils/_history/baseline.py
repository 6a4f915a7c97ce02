"""Bandwidth against what a node once reached. That shows what comparing nodes cannot: all of them getting slower."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._common.units import format_gbps
from .._findings.finding import Finding, Step
from .._validation.analysis.bandwidth import SHARE_OF_PEERS_IN_SOFTWARE, BandwidthStats
from .._validation.diagnose.bandwidth import BANDWIDTH_LOW
from .._validation.diagnose.diagnosis import Diagnosis
from .model import Baseline

_SHARE_ON_ADAPTERS = 0.85


class Reading(NamedTuple):
    gbps: float
    partner: str
    rail: str
    share: float
    """How much of its baseline it must reach."""


Readings = dict[str, Reading]
"""By rail, transport and kind of memory, since only like can be compared."""


def readings(diagnosis: Diagnosis) -> dict[str, Readings]:
    """Each node's best test on each rail. Pairs that the run already finds slow are left to that."""
    found: dict[str, Readings] = defaultdict(dict)
    for fabric in diagnosis.fabrics:
        share = _SHARE_ON_ADAPTERS if fabric.hardware_rdma else SHARE_OF_PEERS_IN_SOFTWARE
        for rail in fabric.rails:
            speeds = BandwidthStats.of(fabric, rail)
            for pair in sorted(speeds.best.keys() - speeds.slow):
                key = f"{rail.name} {fabric.transport} {speeds.tests[pair][-1].memory}"
                for name, partner in (pair, pair[::-1]):
                    reading = Reading(speeds.best[pair], partner, rail.name, share)
                    found[name][key] = max(reading, found[name].get(key, reading))
    return found


def findings(name: str, own: Readings, baselines: dict[str, Baseline]) -> Iterator[Finding]:
    for key, reading in own.items():
        if (baseline := baselines.get(key)) and reading.gbps < reading.share * baseline.gbps:
            yield Finding(
                BANDWIDTH_LOW,
                (name,),
                f"{name} reaches {format_gbps(reading.gbps)} with {reading.partner} on {reading.rail}, "
                f"where its baseline of {baseline.saved_at[:10]} is {format_gbps(baseline.gbps)}.",
                (
                    Step("Either end, or a switch between them, may be the cause. Look at what has changed since."),
                    Step("If the new rate is right, validate once with -e fabric_history_new_baseline=true."),
                ),
                severity="warning",
                rail=reading.rail,
                scope="link",
            )


def remembered(own: Readings, baselines: dict[str, Baseline], now: str, anew: bool) -> dict[str, Baseline]:
    """A baseline does not follow the readings, or a slow decline would never show."""
    fresh = {key: Baseline(round(reading.gbps, 4), now) for key, reading in own.items()}
    return baselines | fresh if anew else fresh | baselines
