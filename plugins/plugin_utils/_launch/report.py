"""The usual report, about a job."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._common.command import command
from .._common.text import join_names, unique
from .._findings.finding import Finding, Provision, Step, merge
from .._report.report import Report, finding_data, one_check_report
from .._validation.diagnose import contact
from .launchers.launcher import RELAUNCH, Launcher
from .process import CONTROLLER
from .rounds import JobCheck
from .rules.examine import examine, why_it_hangs
from .rules.hangs import ranks_data


def _with_commands(job: Launcher, findings: list[Finding]) -> Iterator[Finding]:
    commands = job.relaunch
    for finding in merge(findings):
        others = (step for step in finding.fix if step != RELAUNCH)
        yield replace(finding, fix=(*others, *(commands if RELAUNCH in finding.fix else ())))


def _needs_root(step: Step | Provision) -> bool:
    return isinstance(step, Provision) or step.for_admin


def _note(findings: list[Finding], data: list[dict[str, Any]], user: str) -> Iterator[str]:
    for finding, shown in zip(findings, data, strict=True):
        if steps := [item for step, item in zip(finding.fix, shown["fix"], strict=True) if _needs_root(step)]:
            hosts = join_names(shown["hosts"], most=20)
            yield f"A job of {user} cannot run on {hosts}, and the fix needs root ({finding.code})."
            yield from (f"  {line}" for line in (finding.summary, *finding.evidence))
            for step in steps:
                where = (
                    "With Railyard"
                    if step.get("run_on") == CONTROLLER and "ansible" in step["command"]
                    else f"On {step.get('run_on')}"
                )
                yield f"  {step['text']}" + (f" {where}: {step['command']}" if "command" in step else "")


def _description(job: Launcher) -> str:
    first = next(iter(job.endpoints.values()), None)
    return f"{job.NAME} on {join_names(job.hosts) or 'no node'}" + (f", meeting at {first}" if first else "")


def build_report(inquiry: JobCheck) -> Report:
    observations, jobs = inquiry.scene.observations, inquiry.jobs()
    findings = merge(contact.rules(observations))
    for job in jobs:
        findings += _with_commands(job, examine(job) if inquiry.launch else why_it_hangs(job))
    findings.sort(key=lambda finding: not finding.is_error)
    order = {name: index for index, name in enumerate(unique((*observations.records, CONTROLLER)))}
    data = [finding_data(finding, observations.invocation, order) for finding in findings]
    errors = unique(finding.code for finding in findings if finding.is_error)
    gaps = [gap for job in jobs for gap in job.gaps if inquiry.launch or not errors]
    if not (jobs or inquiry.launch or errors):
        users = join_names(unique(map(inquiry.scene.user, inquiry.scene.nodes)))
        gaps.append(f"no launcher or rank that {users or 'the user'} can see runs on these nodes")
    reasons = [join_names(errors), *map(_description, jobs), *gaps]
    if not (inquiry.launch or errors or gaps):
        reasons.append("all have met, so a hang lies later: run validate.yml, and `py-spy dump` on the ranks")
    seen = len(unique(host for job in jobs for host in job.hosts))
    check = {
        "name": "launch" if inquiry.launch else "ranks",
        "status": "failed" if errors else "not_run" if gaps else "passed",
        "reason": "; ".join(filter(None, reasons)),
        "coverage": {"tested": seen, "possible": len(observations.records), "unit": "nodes"},
    }
    report = one_check_report(check, data, command(*observations.invocation.command, observations.invocation.validate))
    user = inquiry.scene.user_of(jobs[0].processes[0]) if jobs else ""
    if note := "\n".join(_note(findings, data, user)):
        report["note_for_administrator"] = note
    return report if inquiry.launch else {**report, "ranks": [rank for job in jobs for rank in ranks_data(job)]}
