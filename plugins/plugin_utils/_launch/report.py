"""Build the report of a preflight or an inspection."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from .._cluster.commands import repeat_command
from .._common.text import join_names, unique
from .._findings.finding import Finding, Provision, Step, merge
from .._report.model import FindingData, RankData, Report
from .._report.report import finding_data, one_check_report
from .._report.text import step_text
from .._validation.diagnose import contact
from .launchers.launcher import RELAUNCH, Launcher
from .process import CONTROLLER
from .progress.verdict import Progress, judge_progress
from .rounds import JobCheck
from .rules.examine import as_warning, check_launch, check_running_job
from .rules.hangs import ranks_data
from .rules.rails import ports_down, without_consequences
from .words import is_known

Revise = Callable[[list[Finding], bool], tuple[list[Finding], list[str]]]
"""Gets the findings and whether all jobs move. It returns those to report, and what was not inspected and why."""


def _with_commands(job: Launcher, findings: list[Finding]) -> Iterator[Finding]:
    """Merge the findings, and replace the `RELAUNCH` placeholder with the job's launch commands."""
    commands = job.relaunch
    for finding in merge(findings):
        others = (step for step in finding.fix if step != RELAUNCH)
        yield replace(finding, fix=(*others, *(commands if RELAUNCH in finding.fix else ())))


def _needs_root(step: Step | Provision) -> bool:
    return isinstance(step, Provision) or step.for_admin


def _administrator_note(findings: list[Finding], data: list[FindingData], user: str) -> Iterator[str]:
    """Yield the lines of a note that asks an administrator for the fixes that need root."""
    for finding, entry in zip(findings, data, strict=True):
        if steps := [(step, item) for step, item in zip(finding.fix, entry["fix"], strict=True) if _needs_root(step)]:
            hosts = join_names(entry["hosts"], most=20)
            yield f"A job of {user} cannot run on {hosts}, and the fix needs root ({finding.code})."
            yield from (f"  {line}" for line in (finding.summary, *finding.evidence))
            for step, item in steps:
                where = "With Railyard" if isinstance(step, Provision) else f"On {step.run_on}"
                yield f"  {step_text(item)}" + (f" {where}: {item['command']}" if "command" in item else "")


def describe_job(job: Launcher) -> str:
    first = next((item for item in job.known_endpoints.values() if is_known(item.address)), None)
    where = f" on {join_names(job.hosts)}" if job.hosts else ""
    return f"{job.NAME}{where}" + (f", rendezvous at {first}" if first else "")


def _ranks(job: Launcher, progress: Progress) -> list[RankData]:
    """Return the job's launchers and ranks, with what the watch has shown of each rank."""
    entries = {(entry["node"], entry["pid"]): entry for entry in ranks_data(job)}
    for key, watched in progress.ranks.items():
        dials = entries.get(key, watched)["dials"]
        # The program has not used that store, if its ranks have met without it.
        used = [item for item in dials if not (progress.has_connected and item["state"] == "unconnected")]
        entries[key] = {**watched, "dials": used}
    return list(entries.values())


def build_report(
    check: JobCheck, examine: Callable[[Launcher], list[Finding]] = check_launch, revise: Revise | None = None
) -> Report:
    observations, jobs = check.cluster.observations, check.jobs()
    # A job that is no longer running may have died of a port on any node.
    hosts = {host for job in jobs for host in job.hosts if job.hosts[1:]} if jobs else check.cluster.nodes
    down = ports_down(check.cluster, hosts)
    progress = {job: Progress() if check.launch else judge_progress(job) for job in jobs}
    # Jobs that move do not need the port.
    is_moving = bool(jobs) and all(item.moving for item in progress.values())
    down = list(map(as_warning, down)) if is_moving else down
    findings = merge([*(() if revise else contact.rules(observations)), *down])
    for job in jobs:
        own = examine(job) if check.launch else check_running_job(job, progress[job])
        findings += _with_commands(job, without_consequences(own, down))
    findings, unseen = revise(findings, is_moving) if revise else (findings, [])
    findings.sort(key=lambda finding: not finding.is_error)
    named = sorted({host for finding in findings for host in (*finding.hosts, *finding.affected)}) if revise else ()
    position = {name: index for index, name in enumerate(unique((*observations.records, CONTROLLER, *named)))}
    data = [finding_data(finding, observations.invocation, position, check.cluster.fabrics) for finding in findings]
    errors = unique(finding.code for finding in findings if finding.is_error)
    gaps = [gap for job in jobs for gap in job.gaps if check.launch or not errors]
    gaps += unseen
    if not (jobs or check.launch or errors) and (check.cluster.nodes or not unseen):
        users = join_names(unique(map(check.cluster.user, check.cluster.nodes)))
        gaps.append(f"no launcher or rank that {users or 'the user'} can see runs on these nodes")
    reasons = [join_names(errors), *(text for job in jobs for text in (describe_job(job), progress[job].moving)), *gaps]
    seen = len(unique(host for job in jobs for host in job.hosts))
    report = one_check_report(
        "launch" if check.launch else "ranks",
        "failed" if errors else "not_run" if gaps else "passed",
        "; ".join(filter(None, reasons)),
        {"tested": seen, "possible": len(observations.records), "unit": "nodes"},
        data,
        repeat_command(observations.invocation),
    )
    user = check.cluster.user_of(jobs[0].processes[0]) if jobs else "this user"
    if note := "\n".join(_administrator_note(findings, data, user)):
        report["note_for_administrator"] = note
    if not check.launch:
        report["ranks"] = [rank for job in jobs for rank in _ranks(job, progress[job])]
    return report
