"""What a run has shown about each node, as far as a scheduler may act on it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from .._catalogue import CATALOGUE
from .._cluster.topology import Fabric
from .._findings.finding import Finding
from .._report.report import Report, is_blaming
from .._validation.analysis.isolation import isolations
from .._validation.checks.registry import CHECKS
from .._validation.diagnose.diagnosis import Diagnosis, Layer
from .._validation.run import tally_checks
from .._validation.tally import Tally

# These say that the node could not be tested. A wrong key or option on the controller gives them too.
_UNTESTED = ("node-unreachable", "job-login-failed", "job-container-failed", "job-step-failed")
_TRAFFIC = [name for name, check in CHECKS.items() if check.layer in (Layer.PATHS, Layer.LOAD)]


@dataclass(frozen=True)
class Standing:
    status: str
    fabric: str
    faults: tuple[Finding, ...] = ()
    """The errors that are certainly this node's own, and are not waived."""
    passed: frozenset[str] = frozenset()
    """The checks that ran on it and passed, and the rails that it was tested on."""
    owed: frozenset[str] = frozenset()
    """Likewise, what its faults failed or kept from being tested."""
    codes: frozenset[str] = frozenset()
    """Of all its errors, the waived ones too."""


def _is_certain(finding: Finding) -> bool:
    """Before findings are merged, one names several nodes only where the evidence does not decide between them."""
    scope = finding.scope or finding.fault.scope
    own = scope in ("node", "link") and len(finding.hosts) == 1
    return finding.is_error and own and not finding.candidates and finding.code not in _UNTESTED


def _tried_in_vain(fabric: Fabric) -> Iterator[tuple[str, str]]:
    """Each host and check that never worked. Where its partners are blamed for that, a node is fit, but not proved."""
    for name, node in fabric.nodes.items():
        troubles = node.record.path_results.troubles if node.record.path_results else ()
        failed = {(item.rail, item.peer, check) for item in troubles for check in item.failures}
        for rail, check in {(rail, check) for rail, _peer, check in failed}:
            peers = (path.peer for path in node.record.paths if path.rail == rail and check in path.checks)
            if all((rail, peer, check) in failed for peer in peers):
                yield name, check
    for search in isolations(fabric):
        good = {name for group in search.groups if group.passed for name in group.members}
        yield from ((name, "allreduce") for name in search.first.members if name not in good)


def _rails(fabric: Fabric) -> dict[str, str]:
    """By name, what each rail is. A name may be no more than a place in `fabric_networks`."""
    return {rail.name: re.sub(r"[^\w./:-]", "_", (*rail.cidrs, *rail.devices, rail.name)[0]) for rail in fabric.rails}


def _passed(diagnosis: Diagnosis, report: Report, tallies: list[Tally]) -> dict[str, set[str]]:
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    blamed = {host for finding in filter(is_blaming, errors) for host in finding["hosts"]}
    passed = defaultdict(set)
    for tally in tallies:
        for host in tally.proved - tally.unproved - blamed:
            passed[host].add(tally.name)
    # A waiver does not make traffic that failed into a proof.
    for finding in errors:
        for host in finding["hosts"] if (check := CATALOGUE[finding["code"]].check) in _TRAFFIC else ():
            passed[host].discard(check)
    for fabric in diagnosis.fabrics:
        for host, check in _tried_in_vain(fabric):
            passed[host].discard(check)
        rails = _rails(fabric)
        for name, node in fabric.nodes.items():
            passed[name] |= {rails[rail] for rail in node.rails if passed[name]}
    return passed


def standings(diagnosis: Diagnosis, report: Report) -> dict[str, Standing]:
    """The report knows the waivers, but merges the findings of a code, the certain ones with the doubtful."""
    in_force, codes = set(), defaultdict(set)
    for finding in report["findings"]:
        for host in finding["hosts"] if finding["severity"] == "error" else ():
            codes[host].add(finding["code"])
            in_force |= {(finding["code"], host)} if is_blaming(finding) else set()
    tallies = tally_checks(diagnosis, diagnosis.findings)
    blocked = {tally.name: tally.hosts_with("blocked") for tally in tallies}
    carrier = {name: "verbs" if fabric.rdma else "tcp" for fabric in diagnosis.fabrics for name in fabric.nodes}
    rails = {name: own for fabric in diagnosis.fabrics for own in [_rails(fabric)] for name in fabric.nodes}
    faults = defaultdict(list)
    owed: dict[str, set[str]] = defaultdict(set)
    for fault in filter(_is_certain, diagnosis.findings):
        if (fault.code, host := fault.hosts[0]) in in_force:
            faults[host].append(fault)
            owed[host] |= {*fault.failed_checks, *([carrier[host]] if host in blocked[carrier[host]] else ())}
            owed[host] |= {what for name, what in rails[host].items() if name == fault.rail}
    passed = _passed(diagnosis, report, tallies)
    found = {}
    for node in report["nodes"]:
        name = node["name"]
        sets = (frozenset(item[name]) for item in (passed, owed, codes))
        found[name] = Standing(node["status"], node["fabric"], tuple(faults[name]), *sets)
    return found
