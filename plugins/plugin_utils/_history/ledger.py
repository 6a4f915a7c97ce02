"""Sort findings into new, open and resolved. Only a run that would have found one again resolves it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from .._common.text import unique
from .._findings.finding import Finding
from .._report.model import EarlierFinding, FindingHistory
from .._validation.assessment import Assessment
from .model import NEW_NODE, History, OpenFinding

_MAX_PARTNERS = 8
_UNSEEN_FROM_PODS = ("fabric-manager-down", "acs-enabled", "data-direct-blocked", "qos-mismatch", "optics-low-power")

Entries = dict[str, dict[str, OpenFinding]]
"""By node, then by code."""


def _entry(assessment: Assessment, finding: Finding, host: str) -> OpenFinding:
    observations = assessment.diagnosis.observations
    scope = finding.scope or finding.fault.scope
    others = (*finding.hosts[:_MAX_PARTNERS], *finding.affected[:_MAX_PARTNERS]) if scope != "node" else ()
    return OpenFinding(
        since=observations.finished_at,
        seen_at=observations.finished_at,
        summary=finding.summary,
        is_error=finding.is_error,
        checks=() if host in assessment.diagnosis.lost else finding.failed_checks,
        rails=(finding.rail,) if finding.rail else (),
        partners=tuple(name for name in others if name != host)[:_MAX_PARTNERS],
        needs_full_depth=scope == "link" and observations.records[host].settings.depth == "full",
    )


def _found(assessment: Assessment) -> Entries:
    found: Entries = defaultdict(dict)
    for finding in sorted(assessment.findings, key=lambda finding: not finding.is_error):
        for host in finding.hosts:
            entry = _entry(assessment, finding, host)
            if first := found[host].get(finding.code):
                checks, rails = unique(first.checks + entry.checks), unique(first.rails + entry.rails)
                entry = replace(first, checks=checks, rails=rails)
            found[host][finding.code] = entry
    return found


def _by_code(entries: Entries) -> list[EarlierFinding]:
    by_code: dict[str, EarlierFinding] = {}
    for host, own in entries.items():
        for code, entry in own.items():
            item = by_code.setdefault(code, {"code": code, "hosts": [], "summary": entry.summary, "since": entry.since})
            item["hosts"].append(host)
            item["since"] = min(item["since"], entry.since)
    return list(by_code.values())


class Ledger:
    """This run's findings, compared with those that the history has open."""

    def __init__(self, assessment: Assessment, past: History) -> None:
        self._past, self._records = past, assessment.diagnosis.observations.records
        self._observed = self._records.keys() - assessment.diagnosis.lost
        fabrics = assessment.diagnosis.fabrics
        self._rails = {name: node.rails.keys() for fabric in fabrics for name, node in fabric.nodes.items()}
        self._tested = {
            tally.name: (tally.proved | (tally.hosts_with("not_applicable") - tally.hosts_with("skipped")))
            - tally.unproved
            for tally in assessment.tallies
        }
        self._tested |= {part: hosts for tally in assessment.tallies for part, hosts in tally.passed_parts.items()}
        self._compared: dict[tuple[str, str], bool] = {}
        self._new: set[tuple[str, str]] = set()
        self._found = _found(assessment)
        for host, own in self._found.items():
            for code, entry in own.items():
                before = past.nodes.get(host, NEW_NODE).findings.get(code)
                if before and (before.is_error or not entry.is_error):
                    untested = (check for check in before.checks if host not in self._tested.get(check, ()))
                    own[code] = replace(entry, since=before.since, checks=unique((*entry.checks, *untested)))
                else:
                    self._new.add((host, code))
        resolved: Entries = defaultdict(dict)
        self._not_retested: Entries = defaultdict(dict)
        for host, node in past.nodes.items():
            for code, entry in node.findings.items():
                if code not in self._found[host]:
                    (resolved if self._rules_out(host, code, entry) else self._not_retested)[host][code] = entry
        self.resolved, self.not_retested = _by_code(resolved), _by_code(self._not_retested)

    def _was_retested(self, host: str, entry: OpenFinding) -> bool:
        if host not in self._rails or not self._rails[host] >= set(entry.rails):
            return False
        return all(host in self._tested.get(check, ()) for check in entry.checks)

    def _has_comparison(self, fabric: str, code: str) -> bool:
        """Return whether the run saw enough healthy nodes to find the fault again.

        A few nodes that differ from the rest in the same way look correct unless they are outnumbered.
        """
        if (fabric, code) not in self._compared:
            nodes = {name: node for name, node in self._past.nodes.items() if node.fabric == fabric}
            affected = {name for name, node in nodes.items() if code in node.findings}
            healthy = nodes.keys() - affected
            outnumbered = len(healthy & self._observed) > len(affected & self._observed)
            self._compared[fabric, code] = outnumbered or len(affected) > len(healthy) or healthy <= self._observed
        return self._compared[fabric, code]

    def _is_hidden(self, host: str, entry: OpenFinding) -> bool:
        """Return whether a later error may mask the finding, as a missing address masks a wrong MTU."""
        later = (item for item in self._found[host].values() if item.is_error and item.since > entry.seen_at)
        return any(set(item.checks) & set(entry.checks) for item in later)

    def _rules_out(self, host: str, code: str, entry: OpenFinding) -> bool:
        if not self._was_retested(host, entry) or self._is_hidden(host, entry):
            return False
        if self._records[host].pod and code in _UNSEEN_FROM_PODS:
            return False
        if entry.needs_full_depth and self._records[host].settings.depth != "full":
            return False
        if entry.partners and not any(self._was_retested(partner, entry) for partner in entry.partners):
            return False
        return not entry.checks or self._has_comparison(self._past.nodes[host].fabric, code)

    def open_on(self, host: str) -> dict[str, OpenFinding]:
        """Return, by code, the host's findings that this run found or did not rule out."""
        return {**self._not_retested.get(host, {}), **self._found.get(host, {})}

    def finding_history(self, code: str, hosts: list[str]) -> FindingHistory:
        new_on = [host for host in hosts if (host, code) in self._new]
        since = min(self._found[host][code].since for host in hosts)
        return {"state": "new" if new_on else "open", "since": since, "new_on": new_on}
