"""What an acceptance run did not test. A validation may pass with some of these gaps, and acceptance with none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .._cluster.topology import Fabric
from .._common.text import join_names, unique
from .analysis.bandwidth import BandwidthStats
from .analysis.latency import LatencyStats
from .analysis.loss import LOWEST_RATE, LossStats
from .analysis.port_loss import loss_by_port
from .diagnose.diagnosis import Diagnosis
from .tally import Tally


class Gap(NamedTuple):
    text: str
    hosts: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()


def _in_inventory(diagnosis: Diagnosis) -> Iterator[Gap]:
    observations = diagnosis.observations
    if observations.left_out:
        yield Gap(f"This run left out {join_names(observations.left_out)}.")
    if observations.nodes_missing:
        yield Gap(f"This run is missing {observations.nodes_missing} of fabric_expected_nodes.")
    for fabric in (fabric for fabric in diagnosis.fabrics if fabric.alone):
        names = (*fabric.nodes, *fabric.lost)
        yield Gap(f"{names[0]} is the only node of its fabric, so no link was tested.", names)


def _in_checks(tallies: list[Tally]) -> Iterator[Gap]:
    """Yield one gap for each reason and set of nodes, with all the checks that share it."""
    checks: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for tally in tallies:
        for outcome, hosts in tally.without_result.items():
            if outcome.status != "not_applicable":
                checks.setdefault((outcome.reason, unique(hosts)), []).append(tally.name)
    for (reason, names), own in checks.items():
        yield Gap(f"{join_names(unique(own))} did not test {join_names(names)}: {reason}.", names, unique(own))


def _in_pairs(fabric: Fabric, explained: set[str]) -> Iterator[Gap]:
    """Yield the rails on which two nodes that each have a bandwidth were not measured with each other."""
    names = [name for name in fabric.nodes if name not in explained]
    for rail in fabric.rails:
        pairs = {frozenset(pair) for pair in BandwidthStats.of(fabric, rail).best if explained.isdisjoint(pair)}
        if missing := len(names) * (len(names) - 1) // 2 - len(pairs):
            partners = Counter(name for pair in pairs for name in pair)
            hosts = tuple(name for name in names if partners[name] < len(names) - 1)
            text = f"On {rail.name}, {missing} of the pairs among {join_names(hosts)} have no bandwidth."
            yield Gap(text, hosts, ("bandwidth",))


def _unconfirmed(fabric: Fabric) -> Iterator[Gap]:
    """Yield the results that miss their threshold, but did not show often enough to be a finding."""
    for rail in fabric.rails:
        if late := unique(name for item in LatencyStats.of(fabric, rail).undecided for name in item.suspect.nodes):
            text = f"On {rail.name}, a high latency of {join_names(late)} was neither confirmed nor refuted."
            yield Gap(text, late, ("bandwidth",))
        losses = LossStats.of(fabric, rail)
        lossy = unique(name for (name, _side), count in loss_by_port(losses).items() if count.rate >= LOWEST_RATE)
        if lossy and not losses.confirmed:
            text = f"On {rail.name}, packet loss at {join_names(lossy)} was neither confirmed nor refuted."
            yield Gap(text, lossy, ("loss",))


def acceptance_gaps(diagnosis: Diagnosis, tallies: list[Tally]) -> list[Gap]:
    bandwidth = next(tally for tally in tallies if tally.name == "bandwidth")
    unmeasured = {host for hosts in bandwidth.without_result.values() for host in hosts}
    pairs = (gap for fabric in diagnosis.fabrics for gap in _in_pairs(fabric, unmeasured))
    doubts = (gap for fabric in diagnosis.fabrics for gap in _unconfirmed(fabric))
    return [*_in_inventory(diagnosis), *_in_checks(tallies), *pairs, *doubts]
