"""Collect what a run has shown about each node, as far as a scheduler may act on it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from .._catalogue import CATALOGUE
from .._cluster.topology import Fabric
from .._findings.finding import Finding
from .._report.model import Report, blamed_codes, codes_by_host
from .._validation.analysis.isolation import isolations
from .._validation.assessment import NodeStatus
from .._validation.checks.registry import CHECKS
from .._validation.diagnose.diagnosis import Diagnosis, Layer
from .._validation.run import tally_checks
from .._validation.tally import Tally
from . import from_pods
from .reference import Reference, describe, slowest_rails_mbps, typical

# These say that the node could not be tested. A wrong key or option on the controller causes them too.
_UNTESTED = ("node-unreachable", "job-login-failed", "job-container-failed", "job-step-failed")
_TRAFFIC = {name for name, check in CHECKS.items() if check.layer in (Layer.PATHS, Layer.LOAD)}


@dataclass(frozen=True)
class NodeEvidence:
    status: NodeStatus
    fabric: str
    faults: tuple[Finding, ...]
    """The errors that are certainly this node's own, and are not waived."""
    passed: frozenset[str]
    """The checks that ran on it and passed, and the rails that it was tested on."""
    recheck: frozenset[str]
    """The checks and rails that its faults failed or blocked, which must pass before it returns to service."""
    codes: frozenset[str]
    """The codes of all its errors, including waived ones."""
    own: Reference | None
    """What it is like, unless it dropped out."""
    peers: Reference | None
    """What most nodes of its fabric that have no error are like."""
    visible: set[str] | None = None
    """Only after a run in pods: the faults that a run on the host finds, and that this run would have found too."""


def _is_certain(finding: Finding) -> bool:
    """Return whether the finding is an error that is certainly one node's own.

    Before findings are merged, one names several nodes only if the evidence does not decide between them.
    """
    scope = finding.scope or finding.fault.scope
    own = scope in ("node", "link") and len(finding.hosts) == 1
    return finding.is_error and own and not finding.candidates and finding.code not in _UNTESTED


def _never_succeeded(fabric: Fabric) -> Iterator[tuple[str, str]]:
    """Yield each host and check that never succeeded.

    A node whose peers are blamed for that is fit, but has not passed the check.
    """
    for name, node in fabric.nodes.items():
        failed = {(item.rail, item.peer, check) for item in node.path_problems for check in item.failures}
        for rail, check in {(rail, check) for rail, _peer, check in failed}:
            peers = (path.peer for path in node.record.paths if path.rail == rail and check in path.checks)
            if all((rail, peer, check) in failed for peer in peers):
                yield name, check
    for isolation in isolations(fabric):
        good = {name for group in isolation.groups if group.passed for name in group.members}
        yield from ((name, "allreduce") for name in isolation.first.members if name not in good)


def _rail_identifiers(fabric: Fabric) -> dict[str, str]:
    """Return each rail's subnet or device, by name. A name may be only a position in `fabric_networks`."""
    return {rail.name: re.sub(r"[^\w./:-]", "_", (*rail.cidrs, *rail.devices, rail.name)[0]) for rail in fabric.rails}


def _passed(
    diagnosis: Diagnosis, tallies: list[Tally], errors: dict[str, list[str]], blamed: dict[str, list[str]]
) -> dict[str, set[str]]:
    passed = defaultdict(set)
    for tally in tallies:
        for host in tally.proved - tally.unproved - blamed.keys():
            passed[host].add(tally.name)
            passed[host] |= {part for part, hosts in tally.passed_parts.items() if host in hosts}
    # A traffic check that failed does not count as passed, even if the finding is waived.
    for host, codes in errors.items():
        passed[host] -= _TRAFFIC & {CATALOGUE[code].check for code in codes}
    for fabric in diagnosis.fabrics:
        for host, check in _never_succeeded(fabric):
            passed[host].discard(check)
        rails = _rail_identifiers(fabric)
        for name, node in fabric.nodes.items():
            passed[name] = from_pods.proved(node, passed[name]) | {rails[rail] for rail in node.rails if passed[name]}
    return passed


def collect_evidence(diagnosis: Diagnosis, report: Report) -> dict[str, NodeEvidence]:
    """Return the evidence by host.

    The report has the waivers, but it merges the certain findings of a code with the uncertain ones, so the faults come
    from the diagnosis.
    """
    errors = codes_by_host(finding for finding in report["findings"] if finding["severity"] == "error")
    blamed = blamed_codes(report)
    tallies = tally_checks(diagnosis, diagnosis.findings)
    blocked = {tally.name: tally.hosts_with("blocked") for tally in tallies}
    with_gpus = set().union(*(tally.proved | blocked["gpu"] for tally in tallies if tally.name == "gpu"))
    fabric_of = {name: fabric for fabric in diagnosis.fabrics for name in fabric.nodes}
    nodes = {name: fabric.nodes[name] for name, fabric in fabric_of.items()}
    faults = defaultdict(list)
    recheck: dict[str, set[str]] = defaultdict(set)
    for fault in filter(_is_certain, diagnosis.findings):
        if fault.code in blamed.get(host := fault.hosts[0], ()) and not from_pods.may_be_a_neighbours(
            nodes[host], fault
        ):
            faults[host].append(fault)
            recheck[host] |= {from_pods.IN_PODS} if from_pods.needs_pods(nodes[host], fault) else set()
            transport = fabric_of[host].transport
            data_check = "verbs" if transport.rdma else "tcp" if transport.over_tcp else "allreduce"
            recheck[host] |= {*fault.failed_checks, *([data_check] if host in blocked[data_check] else ())}
            # A node that comes back without any GPU has only a warning, and would pass the all-reduce with Gloo.
            if host in with_gpus and (host in blocked["gpu"] or "allreduce" in fault.failed_checks):
                recheck[host].add("gpu")
            recheck[host] |= {what for name, what in _rail_identifiers(fabric_of[host]).items() if name == fault.rail}
    passed = _passed(diagnosis, tallies, errors, blamed)
    rates, peers = slowest_rails_mbps(report), {}
    own: dict[str, Reference] = {}
    for fabric in diagnosis.fabrics:
        rails = _rail_identifiers(fabric)
        own |= {name: describe(node, rails, rates.get(name, 0)) for name, node in fabric.nodes.items()}
        peers[fabric.name] = typical(own[name] for name in fabric.nodes if name not in errors)
    found = {}
    for node in report["nodes"]:
        name = node["name"]
        sets = frozenset(passed.get(name, ())), frozenset(recheck.get(name, ())), frozenset(errors.get(name, ()))
        references = own.get(name), peers[node["fabric"]]
        visible = from_pods.visible_codes(nodes.get(name))
        found[name] = NodeEvidence(node["status"], node["fabric"], tuple(faults[name]), *sets, *references, visible)
    return found
