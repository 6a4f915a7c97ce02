"""Apply every rule to what is known so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Protocol

from ..._cluster.observations import Observations
from ..._cluster.topology import Fabric, build_topology
from ..._findings.finding import Finding
from ..analysis.busy_nodes import discard_results_of_busy_nodes
from . import (
    allreduce,
    bandwidth,
    contact,
    containers,
    counters,
    gids,
    gpus,
    hca,
    interfaces,
    ip_settings,
    latency,
    links,
    names,
    nccl_links,
    paths,
    ports,
    qos,
    rdma_stack,
    resources,
    suspects,
    variables,
    versions,
)


class RuleFile(Protocol):
    def rules(self, fabric: Fabric, earlier: list[Finding], /) -> Iterator[Finding]: ...


# From the lowest layer up, so that a rule can pass over what an earlier one explains.
NODE_RULES: tuple[RuleFile, ...] = (
    containers,
    links,
    rdma_stack,
    resources,
    gpus,
    versions,
    qos,
    counters,
    ports,
    ip_settings,
    names,
)
SETTING_RULES: tuple[RuleFile, ...] = (interfaces, hca, gids, variables)
LOAD_RULES: tuple[RuleFile, ...] = (bandwidth, latency, allreduce, nccl_links)


def _apply(files: tuple[RuleFile, ...], fabric: Fabric, earlier: list[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for file in files:
        found += file.rules(fabric, earlier + found)
    return found


def _examine(fabric: Fabric, lost: set[str]) -> list[Finding]:
    def wanted(finding: Finding) -> bool:
        return any(fabric.nodes[host].wants(finding.failed_checks[0]) for host in finding.hosts)

    observed, traffic = _apply(NODE_RULES, fabric, []), list(paths.rules(fabric, lost))
    observed += _apply(SETTING_RULES, fabric, observed + traffic)
    load = _apply(LOAD_RULES, fabric, observed + traffic)
    return suspects.promote([*filter(wanted, observed), *traffic, *load])


class Diagnosis:
    """The rules run when a finding is first asked for, which a round that only listens or collects never does."""

    def __init__(self, observations: Observations, fabrics: list[Fabric] | None = None) -> None:
        self.observations = observations = discard_results_of_busy_nodes(observations)
        self.fabrics = fabrics or build_topology(observations)
        self.lost = {name for name, record in observations.records.items() if record.problem}

    @cached_property
    def _found(self) -> list[Finding]:
        findings = list(contact.rules(self.observations))
        for fabric in self.fabrics:
            findings += _examine(fabric, self.lost)
        return findings

    @cached_property
    def findings(self) -> list[Finding]:
        """A caller may narrow these down. What is blocked stays so."""
        return list(self._found)

    @cached_property
    def _blocking(self) -> dict[tuple[str, str], list[Finding]]:
        blocking = defaultdict(list)
        for finding in self._found:
            for host in finding.hosts + (finding.affected if finding.blocks_affected else ()):
                for check in finding.blocked_checks:
                    blocking[host, check].append(finding)
        return blocking

    def blocker(self, host: str, check: str, rail: str | None = None) -> str | None:
        """The code of a finding that dooms this check on this node, on the rail or on any."""
        findings = self._blocking.get((host, check))
        if not findings:
            return None
        return next((item.code for item in findings if rail is None or item.rail in (None, rail)), None)
