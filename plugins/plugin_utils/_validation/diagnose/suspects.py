"""Warnings that become the cause once traffic suffers on the same node and nothing else explains it."""

from __future__ import annotations

from dataclasses import replace

from ..._common.text import unique
from ..._findings.finding import Fault, Finding
from .allreduce import ALLREDUCE_FAILED, ALLREDUCE_SLOW
from .bandwidth import BANDWIDTH_LOW
from .counters import LINK_ERRORS, LINK_FLAPPING
from .gpus import ACS_ENABLED
from .path_causes import NEIGHBOUR_UNRESOLVED, PATH_MTU, RDMA_CM_FAILED, RDMA_UNREACHABLE, TCP_BLOCKED, VERBS_FAILED
from .ports import PCIE_DEGRADED
from .qos import QOS_MISMATCH

_UNDER_LOAD = (BANDWIDTH_LOW, ALLREDUCE_FAILED, ALLREDUCE_SLOW)
_LOSSES = (RDMA_UNREACHABLE, VERBS_FAILED, *_UNDER_LOAD)
_CAN_EXPLAIN: dict[Fault, tuple[Fault, ...]] = {
    LINK_FLAPPING: (*_LOSSES, NEIGHBOUR_UNRESOLVED, TCP_BLOCKED, PATH_MTU, RDMA_CM_FAILED),
    LINK_ERRORS: _LOSSES,
    QOS_MISMATCH: _UNDER_LOAD,
    PCIE_DEGRADED: (BANDWIDTH_LOW, ALLREDUCE_SLOW),
    ACS_ENABLED: _UNDER_LOAD,
}


def _explains(warning: Finding, failure: Finding) -> bool:
    # Neither an all-reduce nor ACS belongs to a rail, so there the failure's own candidates decide.
    on_one_rail = failure.fault not in (ALLREDUCE_FAILED, ALLREDUCE_SLOW) and warning.fault != ACS_ENABLED
    return (
        failure.fault in _CAN_EXPLAIN.get(warning.fault, ())
        and not failure.located
        and (failure.rail in (None, warning.rail) if on_one_rail else warning.code in failure.candidates)
        and warning.hosts[0] in failure.hosts
    )


def promote(findings: list[Finding]) -> list[Finding]:
    """Turn each warning that explains a failure into an error, which replaces that failure."""
    warnings = [finding for finding in findings if finding.fault in _CAN_EXPLAIN]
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
