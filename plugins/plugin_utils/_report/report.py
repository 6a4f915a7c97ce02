"""Build the report: the plain data in report.json, from which every other output is rendered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from .._cluster.commands import consent, patch_command, playbook_command, repeat_command
from .._cluster.discovery import Discovery
from .._cluster.observations import Invocation, NodeRecord
from .._cluster.topology import Fabric
from .._common.text import unique
from .._findings.finding import Finding, Provision, Step, merge
from .._validation.assessment import Assessment, NodeStatus, Verdict
from .._validation.diagnose.diagnosis import Diagnosis
from .._validation.tally import Status, Tally
from .acceptance import acceptance_data
from .measurements import measurements
from .model import Coverage, DiscoveryData, FabricData, FindingData, NodeData, Report, StepData
from .next_steps import next_steps
from .paths import paths_data
from .switches import add_node_switches, finding_switches

SCHEMA_VERSION = 1

_VERDICTS: dict[Status, Verdict] = {"passed": "pass", "failed": "fail"}
_NAME_THE_RAILS = Step(
    "The rails were guessed, and provisioning does not act on a guess. Add those that jobs use to the next command: "
    "-e fabric_networks=CIDR,CIDR"
)
_NEEDS_ROOT = "It needs ssh and sudo. If the cluster has an Ansible inventory, use that in place of the node list."


def _step(step: Step | Provision, hosts: tuple[str, ...], invocation: Invocation) -> StepData:
    if isinstance(step, Provision):
        options = ["--tags", step.tag, *(["-e", step.variable] if step.variable else [])]
        options += ["-e", consent(invocation, step.consent, hosts)] if step.consent else []
        line = playbook_command(invocation, invocation.site, *options, hosts=() if step.whole_cluster else hosts)
        step = Step(f"{step.text} {_NEEDS_ROOT}" if invocation.is_railyard else step.text, line, "controller")
    data: StepData = {"text": step.text}
    if step.patch:
        data["patch"] = step.patch
    if step.command:
        data |= {"command": step.command, "run_on": step.run_on, "disruptive": step.disruptive}
        if step.user:
            data |= {"user": step.user, "launch": step.launch}
    elif step.option:
        data["option"] = step.option
    return data


def _steps(
    finding: Finding, hosts: tuple[str, ...], invocation: Invocation, manifests: Sequence[str]
) -> Iterator[StepData]:
    for step in finding.fix:
        if isinstance(step, Step) and step.patch and manifests:
            for path in manifests:
                line = patch_command(invocation, path, step.patch) if path else None
                yield _step(replace(step, command=line, run_on="controller"), hosts, invocation)
        else:
            yield _step(step, hosts, invocation)


def finding_data(
    finding: Finding,
    invocation: Invocation,
    position: dict[str, int],
    fabrics: Iterable[Fabric] = (),
    manifests: Sequence[str] = (),
) -> FindingData:
    """Return a finding as the report has it. `position` gives the order in which hosts are listed.

    `manifests` has the files with the hosts' pod templates, for a patch's command. An empty path stands for no file.
    """
    hosts = tuple(sorted(finding.hosts, key=position.__getitem__))
    own = [fabric for fabric in fabrics if any(host in fabric.nodes or host in fabric.lost for host in hosts)]
    data: FindingData = {
        "code": finding.code,
        "severity": finding.severity,
        "scope": finding.scope or finding.fault.scope,
        "hosts": list(hosts),
        "affected": sorted((host for host in finding.affected if host in position), key=position.__getitem__),
        "rails": list(finding.rails),
        "summary": finding.summary,
        "evidence": list(finding.evidence),
        "jobs_see": finding.jobs_see([fabric.transport for fabric in own]),
        "candidates": list(finding.candidates),
        "fix": list(_steps(finding, hosts, invocation, manifests)),
    }
    if finding.switches:
        data["switch"], data["switches"] = finding_switches(finding.switches)
    return data


def one_check_report(
    name: str, status: Status, reason: str, coverage: Coverage, findings: list[FindingData], validate_command: str
) -> Report:
    """Return a report on a job or its log. It does not say whether nodes are fit."""
    return {
        "schema_version": SCHEMA_VERSION,
        "verdict": _VERDICTS.get(status, "incomplete"),
        "fabrics": [],
        "checks": [{"name": name, "status": status, "reason": reason, "coverage": coverage, "not_run_on": []}],
        "nodes": [],
        "left_out": [],
        "findings": findings,
        "validate_command": validate_command,
    }


def _discovery(found: Discovery) -> DiscoveryData:
    return {"fabric_networks": found.as_variable(), "doubt": found.doubt, "left_out": list(found.left_out)}


def _fabric(fabric: Fabric) -> FabricData:
    return {
        "name": fabric.name,
        "transport": fabric.transport.name,
        "rails": [rail.name for rail in fabric.rails],
        "discovered": _discovery(fabric.discovery) if fabric.discovery else None,
    }


def _after_a_guess(finding: Finding) -> Finding:
    """Return the finding with the step that provisioning needs first if the rails were only guessed."""
    needs = (isinstance(step, Provision) and {"hosts", "env"} & set(step.tag.split(",")) for step in finding.fix)
    at = next((index for index, needed in enumerate(needs) if needed), None)
    return finding if at is None else replace(finding, fix=(*finding.fix[:at], _NAME_THE_RAILS, *finding.fix[at:]))


def findings_data(assessment: Assessment) -> list[FindingData]:
    """Return the report's findings: errors, then warnings, then waived findings."""
    diagnosis, entries = assessment.diagnosis, []
    position = {name: index for index, name in enumerate(diagnosis.observations.records)}
    pods = {name: pod.path for name, record in diagnosis.observations.records.items() if (pod := record.settings.pod)}
    is_guess = any(fabric.discovery and fabric.discovery.doubt for fabric in diagnosis.fabrics)
    for terms, parts in assessment.by_terms.items():
        for finding in map(_after_a_guess, merge(parts)) if is_guess else merge(parts):
            manifests = unique(pods[host] for host in finding.hosts if host in pods)
            entry = finding_data(finding, diagnosis.observations.invocation, position, diagnosis.fabrics, manifests)
            if terms:
                reason, expires, holds = terms
                entry["waiver" if holds else "expired_waiver"] = {"reason": reason, "expires": expires}
                if not holds:
                    entry["evidence"].insert(0, f"Its waiver expired on {expires}, so it counts again: {reason}")
            entries.append(entry)
    return sorted(entries, key=lambda entry: ("waiver" in entry, entry["severity"] != "error"))


def _deferrals(tallies: list[Tally]) -> dict[str, str]:
    """Return, by host, the first reason for which a check was deferred."""
    reasons: dict[str, str] = {}
    for tally in tallies:
        for outcome, hosts in tally.without_result.items():
            for host in hosts if outcome.status == "deferred" else ():
                reasons.setdefault(host, outcome.reason)
    return reasons


def _node(name: str, record: NodeRecord, status: NodeStatus, deferred: str | None) -> NodeData:
    snapshot, settings = record.snapshot, record.settings
    job_user = snapshot.job.user if snapshot else settings.job_user
    node: NodeData = {"name": name, "status": status, "fabric": settings.fabric, "job_user": job_user}
    if snapshot:
        # A pod with its own network has its own name too.
        if not record.pod or record.pod.host_network:
            node["hostname"] = (snapshot.host_login or snapshot.job).names.hostname
        node["gpus"] = snapshot.job.software.gpus_visible
        if snapshot.slurm:
            node["slurm_name"] = snapshot.slurm.node
    if deferred is not None:
        node["deferred"] = deferred
    return node


def assessment_report(assessment: Assessment) -> Report:
    diagnosis, observations = assessment.diagnosis, assessment.diagnosis.observations
    position = {name: index for index, name in enumerate(observations.records)}
    deferred, invocation = _deferrals(assessment.tallies), observations.invocation
    report: Report = {
        "schema_version": SCHEMA_VERSION,
        "verdict": assessment.verdict,
        "fabrics": [_fabric(fabric) for fabric in diagnosis.fabrics],
        "checks": [
            {
                "name": tally.name,
                "status": tally.status,
                "reason": tally.reason,
                "coverage": {"tested": tally.tested, "possible": tally.possible, "unit": tally.unit},
                "not_run_on": sorted(tally.hosts_with("not_run"), key=position.__getitem__),
            }
            for tally in assessment.tallies
        ],
        "nodes": [
            _node(name, record, assessment.status_of(name), deferred.get(name))
            for name, record in observations.records.items()
        ],
        "left_out": list(observations.left_out),
        "findings": findings_data(assessment),
        "measurements": measurements(diagnosis.fabrics),
        "paths": list(paths_data(diagnosis)),
        "validate_command": repeat_command(invocation, is_acceptance=observations.is_acceptance),
    }
    if steps := [_step(step, (), observations.invocation) for step in next_steps(diagnosis)]:
        report["next_steps"] = steps
    add_node_switches(report["nodes"], diagnosis.fabrics)
    if observations.finished_at:
        report["finished_at"] = observations.finished_at
    if observations.nodes_missing:
        report["nodes_missing"] = observations.nodes_missing
    if observations.slurm_job:
        report["slurm_job"] = observations.slurm_job
    if assessment.strict:
        report["strict"] = True
    if observations.is_acceptance:
        report["acceptance"] = acceptance_data(assessment)
    return report


def build_report(diagnosis: Diagnosis) -> Report:
    return assessment_report(Assessment(diagnosis, diagnosis.findings))
