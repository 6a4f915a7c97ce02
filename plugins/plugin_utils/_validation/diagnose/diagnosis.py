"""Apply the rules to what is known so far."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property

from ..._cluster.observations import Observations
from ..._cluster.topology import Fabric, build_topology
from ..._common.text import grouped
from ..._findings.finding import Finding, Step
from ..analysis.busy_nodes import discard_results_of_busy_nodes
from . import contact, pod_fixes, session, suspects

Rule = Callable[[Fabric, list[Finding]], Iterable[Finding]]
"""Takes a fabric and the earlier findings, so that it can skip what those explain."""


class Layer(IntEnum):
    """The order in which rules are applied."""

    NODE = 1
    PATHS = 2
    SETTINGS = 3
    LOAD = 4


def _of_manifest(finding: Finding) -> Finding:
    """Return the finding as one of the job if the job's manifest has to change, so that no node is cordoned for it."""
    is_patched = any(isinstance(step, Step) and step.patch for step in finding.fix)
    return replace(finding, scope="job") if is_patched else finding


def _examine(fabric: Fabric, rules: Sequence[tuple[Layer, Rule]]) -> list[Finding]:
    found: dict[Layer, list[Finding]] = {layer: [] for layer in (Layer.NODE, Layer.SETTINGS, Layer.PATHS, Layer.LOAD)}
    for layer, rule in sorted(rules, key=lambda item: item[0]):
        found[layer] += rule(fabric, [finding for own in found.values() for finding in own])
    # Rules that read only the snapshot run even where their check is skipped, since later rules depend on them.
    wanted = [
        finding
        for finding in (*found[Layer.NODE], *found[Layer.SETTINGS])
        if any(fabric.nodes[host].wants(finding.failed_checks[0]) for host in finding.hosts)
    ]
    promoted = suspects.promote([*wanted, *found[Layer.PATHS], *found[Layer.LOAD]])
    return [session.mark_disruptive(fabric, _of_manifest(pod_fixes.for_pods(fabric, finding))) for finding in promoted]


class Diagnosis:
    """The fabrics and findings of a run. The rules run lazily, so a round that only collects skips them."""

    def __init__(self, observations: Observations, rules: Sequence[tuple[Layer, Rule]]) -> None:
        self.observations = discard_results_of_busy_nodes(observations)
        self.fabrics = build_topology(self.observations)
        self.lost = {name for fabric in self.fabrics for name in fabric.lost}
        self._rules = rules

    @cached_property
    def findings(self) -> list[Finding]:
        on_fabrics = (finding for fabric in self.fabrics for finding in _examine(fabric, self._rules))
        return [*contact.rules(self.observations), *on_fabrics]

    @cached_property
    def _blocking(self) -> dict[tuple[str, str], list[Finding]]:
        blocked = ((host, finding) for finding in self.findings for host in finding.blocked_hosts)
        return grouped(((host, check), finding) for host, finding in blocked for check in finding.blocked_checks)

    @cached_property
    def deferred(self) -> dict[tuple[str, str], str]:
        """The code of the finding that defers a check, by node and check."""
        return {
            (host, check): item.code for item in self.findings for check in item.fault.defers for host in item.hosts
        }

    def blocker(self, host: str, check: str, rail: str | None = None) -> str | None:
        """Return the code of a finding that blocks the check on this node, on the given rail or on any."""
        findings = self._blocking.get((host, check), ())
        return next((item.code for item in findings if rail is None or item.rail in (None, rail)), None)
