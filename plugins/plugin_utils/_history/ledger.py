"""Which findings are new, still open or resolved. One is resolved only by a run that would have found it again."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from .._common.text import unique
from .._findings.finding import Finding
from .._validation.assessment import Assessment
from .model import UNKNOWN, History, Known

_MOST_PARTNERS = 8

Entries = dict[str, dict[str, Known]]
"""By node, then by code."""


def _known(assessment: Assessment, finding: Finding, host: str) -> Known:
    observations = assessment.diagnosis.observations
    scope = finding.scope or finding.fault.scope
    others = (*finding.hosts[:_MOST_PARTNERS], *finding.affected[:_MOST_PARTNERS]) if scope != "node" else ()
    return Known(
        since=observations.finished_at,
        seen_at=observations.finished_at,
        summary=finding.summary,
        is_error=finding.is_error,
        checks=() if host in assessment.diagnosis.lost else finding.failed_checks,
        rails=(finding.rail,) if finding.rail else (),
        partners=tuple(name for name in others if name != host)[:_MOST_PARTNERS],
        needs_full_depth=scope == "link" and observations.records[host].settings.depth == "full",
    )


def _found(assessment: Assessment) -> Entries:
    found: Entries = defaultdict(dict)
    for finding in sorted(assessment.findings, key=lambda finding: not finding.is_error):
        for host in finding.hosts:
            known = _known(assessment, finding, host)
            if first := found[host].get(finding.code):
                checks, rails = unique(first.checks + known.checks), unique(first.rails + known.rails)
                known = replace(first, checks=checks, rails=rails)
            found[host][finding.code] = known
    return found


def _listed(entries: Entries) -> list[dict[str, Any]]:
    by_code: dict[str, dict[str, Any]] = {}
    for host, own in entries.items():
        for code, known in own.items():
            item = by_code.setdefault(code, {"code": code, "hosts": [], "summary": known.summary, "since": known.since})
            item["hosts"].append(host)
            item["since"] = min(item["since"], known.since)
    return list(by_code.values())


class Ledger:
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
        self._compared: dict[tuple[str, str], bool] = {}
        self._new: set[tuple[str, str]] = set()
        self._found = _found(assessment)
        for host, own in self._found.items():
            for code, known in own.items():
                before = past.nodes.get(host, UNKNOWN).findings.get(code)
                if before and (before.is_error or not known.is_error):
                    own[code] = replace(known, since=before.since)
                else:
                    self._new.add((host, code))
        self._resolved: Entries = defaultdict(dict)
        self._doubtful: Entries = defaultdict(dict)
        for host, node in past.nodes.items():
            for code, known in node.findings.items():
                if code not in self._found[host]:
                    (self._resolved if self._rules_out(host, code, known) else self._doubtful)[host][code] = known

    def _ran(self, host: str, known: Known) -> bool:
        if host not in self._rails or not self._rails[host] >= set(known.rails):
            return False
        return all(host in self._tested.get(check, ()) for check in known.checks)

    def _has_comparison(self, fabric: str, code: str) -> bool:
        """A few nodes that differ from the rest in the same way look right where they are not outnumbered."""
        if (fabric, code) not in self._compared:
            nodes = {name: node for name, node in self._past.nodes.items() if node.fabric == fabric}
            had = {name for name, node in nodes.items() if code in node.findings}
            free = nodes.keys() - had
            outnumbered = len(free & self._observed) > len(had & self._observed)
            self._compared[fabric, code] = outnumbered or len(had) > len(free) or free <= self._observed
        return self._compared[fabric, code]

    def _is_hidden(self, host: str, known: Known) -> bool:
        """An error that came later may stand in its place, as a missing address does for a wrong MTU."""
        later = (item for item in self._found[host].values() if item.is_error and item.since > known.seen_at)
        return any(set(item.checks) & set(known.checks) for item in later)

    def _rules_out(self, host: str, code: str, known: Known) -> bool:
        if not self._ran(host, known) or self._is_hidden(host, known):
            return False
        if known.needs_full_depth and self._records[host].settings.depth != "full":
            return False
        if known.partners and not any(self._ran(partner, known) for partner in known.partners):
            return False
        return not known.checks or self._has_comparison(self._past.nodes[host].fabric, code)

    def open_on(self, host: str) -> dict[str, Known]:
        return {**self._doubtful.get(host, {}), **self._found.get(host, {})}

    def standing(self, code: str, hosts: list[str]) -> dict[str, Any]:
        new_on = [host for host in hosts if (host, code) in self._new]
        since = min(self._found[host][code].since for host in hosts)
        return {"state": "new" if new_on else "open", "since": since, "new_on": new_on}

    def changes(self) -> dict[str, Any]:
        return {"resolved": _listed(self._resolved), "not_retested": _listed(self._doubtful)}
