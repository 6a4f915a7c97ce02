"""The result of a run as plain data: what report.json holds, and what every other rendering starts from."""

from __future__ import annotations

import json
from typing import Any

from .._cluster.observations import Invocation
from .._cluster.topology import Fabric
from .._common.command import command
from .._findings.finding import Finding, Provision, Step, merge
from .._validation.assessment import Assessment
from .._validation.diagnose.diagnosis import Diagnosis
from .._validation.tally import Tally
from .measurements import measurements
from .node_lists import launch_facts
from .paths import paths_data

SCHEMA_VERSION = 1

Report = dict[str, Any]


def is_blaming(finding: dict[str, Any]) -> bool:
    """Whether a finding of the report makes its hosts unfit."""
    return finding["severity"] == "error" and "waiver" not in finding


def is_partial(report: Report) -> bool:
    """Whether the run saw only part of the cluster."""
    return bool(report["left_out"] or report.get("nodes_missing"))


def _step(step: Step | Provision, hosts: tuple[str, ...], invocation: Invocation) -> dict[str, Any]:
    if isinstance(step, Provision):
        argv = [*invocation.command, invocation.site, "--tags", step.tag]
        argv += [] if step.whole_cluster else ["--limit", ",".join(hosts)]
        argv += ["-e", step.variable] if step.variable else []
        argv += ["-e", json.dumps({step.consent: hosts})] if step.consent else []
        step = Step(step.text, command(*argv), "controller")
    if step.command:
        data = {"text": step.text, "command": step.command, "run_on": step.run_on, "disruptive": step.disruptive}
        return {**data, "user": step.user, "launch": step.launch} if step.user else data
    return {"text": step.text, "option": step.option} if step.option else {"text": step.text}


def finding_data(finding: Finding, invocation: Invocation, order: dict[str, int]) -> dict[str, Any]:
    hosts = tuple(sorted(finding.hosts, key=order.__getitem__))
    return {
        "code": finding.code,
        "severity": finding.severity,
        "scope": finding.scope or finding.fault.scope,
        "hosts": list(hosts),
        "affected": sorted((host for host in finding.affected if host in order), key=order.__getitem__),
        "rails": list(finding.rails),
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "jobs_see": finding.fault.jobs_see,
        "candidates": list(finding.candidates),
        "fix": [_step(step, hosts, invocation) for step in finding.fix],
    }


def one_check_report(check: dict[str, Any], findings: list[dict[str, Any]], validate_command: str) -> Report:
    """About a job or its log. It says nothing of whether nodes are fit."""
    return {
        "schema_version": SCHEMA_VERSION,
        "verdict": {"passed": "pass", "failed": "fail"}.get(check["status"], "incomplete"),
        "fabrics": [],
        "checks": [{**check, "not_run_on": []}],
        "nodes": [],
        "left_out": [],
        "findings": findings,
        "validate_command": validate_command,
    }


def _fabric(fabric: Fabric) -> dict[str, Any]:
    return {
        "name": fabric.name,
        "transport": fabric.transport,
        "rails": [rail.name for rail in fabric.rails],
        "discovered": fabric.discovery
        and {"fabric_networks": fabric.discovery.as_variable(), "doubt": fabric.discovery.doubt},
    }


def findings_data(assessment: Assessment) -> list[dict[str, Any]]:
    """Return the report's findings: errors, then warnings, then what is waived."""
    order = {name: index for index, name in enumerate(assessment.diagnosis.observations.records)}
    entries = []
    for terms, parts in assessment.by_terms.items():
        for finding in merge(parts):
            entry = finding_data(finding, assessment.diagnosis.observations.invocation, order)
            if terms:
                reason, expires, holds = terms
                entry["waiver" if holds else "expired_waiver"] = {"reason": reason, "expires": expires}
                if not holds:
                    entry["evidence"].insert(0, f"Its waiver expired on {expires}, so it counts again: {reason}")
            entries.append(entry)
    return sorted(entries, key=lambda entry: ("waiver" in entry, entry["severity"] != "error"))


def _deferrals(tallies: list[Tally]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for tally in tallies:
        for outcome, hosts in tally.without_result.items():
            for host in hosts if outcome.status == "deferred" else ():
                reasons.setdefault(host, outcome.reason)
    return reasons


def report_on(assessment: Assessment) -> Report:
    diagnosis, observations = assessment.diagnosis, assessment.diagnosis.observations
    order = {name: index for index, name in enumerate(observations.records)}
    deferred = _deferrals(assessment.tallies)
    optional = {"finished_at": observations.finished_at, "nodes_missing": observations.nodes_missing}
    return {
        "schema_version": SCHEMA_VERSION,
        "verdict": assessment.verdict,
        "fabrics": [_fabric(fabric) for fabric in diagnosis.fabrics],
        "checks": [
            {
                "name": tally.name,
                "status": tally.status,
                "reason": tally.reason,
                "coverage": {"tested": tally.tested, "possible": tally.possible, "unit": tally.unit},
                "not_run_on": sorted(tally.hosts_with("not_run"), key=order.__getitem__),
            }
            for tally in assessment.tallies
        ],
        "nodes": [
            {
                "name": name,
                "status": assessment.status_of(name),
                "fabric": record.settings.fabric,
                "job_user": record.snapshot.job.user if record.snapshot else record.settings.job_user,
                **launch_facts(record),
                **({"deferred": deferred[name]} if name in deferred else {}),
            }
            for name, record in observations.records.items()
        ],
        "left_out": list(observations.left_out),
        "findings": findings_data(assessment),
        "measurements": measurements(diagnosis.fabrics),
        "paths": list(paths_data(diagnosis)),
        "validate_command": command(*observations.invocation.command, observations.invocation.validate),
        **{name: value for name, value in optional.items() if value},
    }


def build_report(diagnosis: Diagnosis) -> Report:
    return report_on(Assessment(diagnosis, diagnosis.findings))
