"""Which findings count, and what follows from them for each check and node."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Literal, NamedTuple

from .._common.text import join_names, unique
from .._config.waivers import Waiver, waiver_for
from .._findings.finding import Finding
from .diagnose.diagnosis import Diagnosis
from .run import tally_checks

Verdict = Literal["pass", "fail", "incomplete"]
NodeStatus = Literal["fit", "unfit", "untested"]


class Terms(NamedTuple):
    reason: str
    expires: str
    holds: bool


def _terms(waiver: Waiver | None, now: str) -> Terms | None:
    return Terms(waiver.reason, waiver.expires, waiver.holds(now)) if waiver and now else None


class Assessment:
    """A waived error still keeps its nodes out of the checks that it dooms, or it would come back as their failure."""

    def __init__(self, diagnosis: Diagnosis, findings: list[Finding]) -> None:
        self.diagnosis, self.findings = diagnosis, findings
        self.by_terms: dict[Terms | None, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            self._divide(finding)
        waived = [item for terms, items in self.by_terms.items() if terms and terms.holds for item in items]
        counting = [item for terms, items in self.by_terms.items() if not (terms and terms.holds) for item in items]

        self.tallies = tally_checks(diagnosis, counting)
        for tally in self.tallies:
            if codes := unique(item.code for item in waived if item.is_error and tally.name in item.failed_checks):
                tally.notes.append(f"waived: {join_names(codes)}")

        self.unfit = {host for finding in counting if finding.is_error for host in finding.hosts}
        self.unproved = {host for tally in self.tallies for host in tally.unproved}
        # Nothing at all is known of a node that was lost, whatever the waiver says.
        forgiven = _held_back(waived) - _held_back(counting) - diagnosis.lost
        other_gaps = {host for tally in self.tallies for host in tally.hosts_with("not_run", "deferred")}
        self.untested = (self.unproved - forgiven) | other_gaps

    def _divide(self, finding: Finding) -> None:
        observations, hosts = self.diagnosis.observations, defaultdict(list)
        for host in finding.hosts:
            waiver = waiver_for(observations.records[host].settings.waivers, finding.code, host)
            hosts[_terms(waiver, observations.finished_at)].append(host)
        for terms, own in hosts.items():
            self.by_terms[terms].append(finding if len(hosts) == 1 else _part(finding, own))

    def status_of(self, host: str) -> NodeStatus:
        return "unfit" if host in self.unfit else "untested" if host in self.untested else "fit"

    @property
    def verdict(self) -> Verdict:
        incomplete = any(tally.status == "not_run" for tally in self.tallies)
        return "fail" if self.unfit else "incomplete" if incomplete else "pass"


def _part(finding: Finding, hosts: list[str]) -> Finding:
    others = set(finding.hosts).difference(hosts)
    own_steps = tuple(step for step in finding.fix if getattr(step, "run_on", None) not in others)
    return replace(finding, hosts=tuple(hosts), fix=own_steps or finding.fix)


def _held_back(findings: list[Finding]) -> set[str]:
    blocking = (finding for finding in findings if finding.blocked_checks)
    return {host for item in blocking for host in item.hosts + (item.affected if item.blocks_affected else ())}
