"""Warnings that become the cause once traffic suffers on the same node and nothing else explains it."""

from __future__ import annotations

from dataclasses import replace

from ..._common.text import unique
from ..._findings.finding import Finding

_LOSSES = ("rdma-unreachable", "verbs-failed", "bandwidth-low", "allreduce-failed", "allreduce-slow")
_CAN_EXPLAIN = {
    "link-flapping": (*_LOSSES, "neighbour-unresolved", "tcp-blocked", "path-mtu", "rdma-cm-failed"),
    "link-errors": _LOSSES,
    "qos-mismatch": ("bandwidth-low", "allreduce-failed", "allreduce-slow"),
    "pcie-degraded": ("bandwidth-low", "allreduce-slow"),
    "acs-enabled": ("bandwidth-low", "allreduce-failed", "allreduce-slow"),
}


def _explains(warning: Finding, failure: Finding) -> bool:
    # An all-reduce has no rail, and ACS none either. Those failures say themselves what may lie behind them.
    on_one_rail = not failure.code.startswith("allreduce") and warning.code != "acs-enabled"
    return (
        failure.code in _CAN_EXPLAIN.get(warning.code, ())
        and not failure.located
        and (failure.rail in (None, warning.rail) if on_one_rail else warning.code in failure.candidates)
        and warning.hosts[0] in failure.hosts
    )


def promote(findings: list[Finding]) -> list[Finding]:
    warnings = [finding for finding in findings if finding.code in _CAN_EXPLAIN]
    failures = [finding for finding in findings if any(_explains(warning, finding) for warning in warnings)]
    promoted = []
    for finding in findings:
        if effects := [failure for failure in failures if _explains(finding, failure)]:
            finding = replace(
                finding,
                severity="error",
                evidence=(*finding.evidence, *(line for item in effects for line in (item.summary, *item.evidence))),
                affected=unique(host for item in effects for host in (*item.hosts, *item.affected)),
                candidates=unique(item.code for item in effects),
                fails=unique(check for item in effects for check in item.failed_checks),
            )
        if finding not in failures:
            promoted.append(finding)
    return promoted
