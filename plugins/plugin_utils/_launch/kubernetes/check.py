"""Check a job's manifest with no node and no probe, and build the report."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ....module_utils._common.files import decoded, read_file
from ..._cluster.commands import repeat_command
from ..._cluster.controllers.kinds import workload_of
from ..._cluster.job_names import JobNames
from ..._cluster.observations import Invocation
from ..._common.text import join_names, unique
from ..._config.manifest import MAX_BYTES, Manifest, read_manifest
from ..._config.objects import Object, field_of, name_of
from ..._config.pod import job_manifest, parse_access
from ..._config.printable import short_path
from ..._findings.finding import Finding, Step, merge
from ..._pods.kubectl import Kubectl, KubectlError
from ..._pods.runtimes import with_cluster_runtime
from ..._report.model import Report
from ..._report.report import finding_data, one_check_report
from ..launchers.launcher import RELAUNCH, Launcher
from ..reading.syntax import ShellSyntaxError, pieces
from ..report import describe_job
from . import addresses, templates
from .corrections import Corrections
from .jobs import jobs_of
from .layout import check_job
from .steps import hosts_of
from .view import PodsView

_NOT_ASKED = "The cluster's own Services could not be read. If another file has this one, check both files as one."
_MAX_GAPS = 20


def is_manifest(launch: Any, variables: Mapping[str, Any]) -> bool:
    """Return whether the launch is a manifest or its path, or is left to that of the pod context."""
    if not launch:
        return variables.get("fabric_job_context") == "pod"
    if not isinstance(launch, str):
        return isinstance(launch, Mapping) and {"apiVersion", "kind"} <= launch.keys()
    if "\0" in launch or not os.path.isfile(path := os.path.expanduser(launch)):
        return "\n" in launch and _starts_as_manifest(launch)
    with contextlib.suppress(OSError):
        text = decoded(read_file(path, MAX_BYTES))
        return _starts_as_manifest(text) or (path.endswith((".yaml", ".yml", ".json")) and not text.startswith("#!"))
    return False


def _starts_as_manifest(text: str) -> bool:
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not re.match(r"#(?!!|SBATCH)|---", line)), "")
    return bool(re.match(r'(apiVersion|kind|metadata):|\{\s*"\w+"\s*:', first))


class Outcome(NamedTuple):
    view: PodsView
    jobs: dict[Launcher, list[Finding]]
    others: list[Finding]
    """The findings that are not about one job's commands."""
    gaps: list[str]


def _members(view: PodsView, job: Launcher) -> tuple[str, ...]:
    """Return the pods that have ranks."""
    return hosts_of(view.workload.hostfile.hosts.values()) if view.workload.hostfile else job.hosts


def _examine(manifest: Manifest, services: list[Object] | None) -> Outcome:
    """Apply every rule. `services` are those of the namespace, if they were read."""
    workload = workload_of(manifest)
    view = PodsView(manifest, workload, JobNames(manifest, workload, services or ()))
    if workload.unknown or not workload.pods:
        gap = f"{workload.unknown or 'it has no pods'}, so its ranks and names are not checked"
        return Outcome(view, {}, list(templates.rules(view, [], [])), [gap])
    of_services = addresses.repair_services(view, (_NOT_ASKED,) if services is None else ())
    jobs = {job: check_job(view, job) for job in jobs_of(view)}
    gaps = [gap for job in jobs for gap in job.gaps]
    others = [
        *addresses.name_findings(view, list(jobs), of_services, gaps),
        *templates.rules(
            view, [_members(view, job) for job in jobs], [finding for own in jobs.values() for finding in own]
        ),
    ]
    return Outcome(view, jobs, others, list(unique(gaps)))


def _with_fixes(outcome: Outcome, services: list[Object] | None) -> Iterator[Finding]:
    """Yield the findings, with each job's corrections in place of the `RELAUNCH` placeholder."""

    def works(manifest: Manifest) -> bool:
        after = _examine(manifest, services)
        is_right = not any(RELAUNCH in finding.fix for findings in after.jobs.values() for finding in findings)
        return is_right and len(after.gaps) <= len(outcome.gaps)

    for job, findings in outcome.jobs.items():
        corrections = Corrections(outcome.view, job)
        steps = tuple(corrections.steps(works)) if any(RELAUNCH in finding.fix for finding in findings) else ()
        unseen = unique(name for host in job.hosts for name in outcome.view.containers[host].unseen)
        for finding in merge(findings):
            if RELAUNCH in finding.fix and unseen and corrections.may_be_set_elsewhere:
                outcome.gaps.append(f"{join_names(unseen)} is not in the file, and may set what the launch lacks")
                finding = replace(finding, severity="warning")
            others = (step for step in finding.fix if step != RELAUNCH)
            yield replace(finding, fix=(*others, *(steps if RELAUNCH in finding.fix else ())))
    yield from outcome.others


def _without_made_up_name(manifest: Manifest, finding: Finding) -> Finding:
    """Return the finding with no fix that spells out a name which the API server will generate."""
    name = name_of(manifest.job)
    if field_of(manifest.job, "metadata.name", str) or not name or name not in repr(finding.fix):
        return finding
    step = Step(
        "Give the job a metadata.name in place of generateName, since its pods' names come from it. Check again."
    )
    return replace(finding, fix=(step,))


def _lacks_service(outcome: Outcome) -> bool:
    """Return whether a Service that is not in the file may give a name that the pods need."""
    findings = (finding for own in (outcome.others, *outcome.jobs.values()) for finding in own)
    return any(_NOT_ASKED in finding.evidence or addresses.NO_SUCH_NAME in finding.summary for finding in findings)


def _configured(kubectl: Kubectl) -> Kubectl:
    """Raise KubectlError if kubectl has no cluster, in which case it would try a port of this machine."""
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        kubectl.run("config", "view", "--minify")
    return kubectl


def _without_arguments(reason: str) -> str:
    """Return a reason with only the program of each command substitution, since its arguments may have a secret."""
    if not (start := re.search(r"[$<]\((?!\()|`", reason)):
        return reason
    before, rest = reason[: start.start()], reason[start.start() :]
    try:
        whole = next(pieces(rest, False))
    except ShellSyntaxError:
        whole = rest
    whole = whole if whole[len(start[0]) :] else rest
    program = re.match(r"\s*[\w./-]+\s", whole[len(start[0]) :])
    short = f"{start[0]}{program[0] if program else ''}...{'`' if start[0] == '`' else ')'}"
    return before + (short if re.search(r"\s", whole) else whole) + _without_arguments(rest[len(whole) :])


def check_manifest(launch: Any, variables: Mapping[str, Any], invocation: Invocation) -> Report:
    """Return the report. The cluster is asked only for a runtime or a Service that the file lacks."""
    manifest = read_manifest("fabric_launch", launch) if launch else job_manifest(variables)
    kubectl, gaps = Kubectl(parse_access(variables, manifest.namespace)), []
    try:
        if manifest.lacks_runtime:
            manifest = with_cluster_runtime(manifest, _configured(kubectl))
    except KubectlError as error:
        why = "it has no current context" if "minify" in error.output else error.output.rstrip(".")
        gaps.append(f"add that runtime to the file, since kubectl could not read it ({why})")
    outcome, services = _examine(manifest, None), None
    if _lacks_service(outcome):
        with contextlib.suppress(KubectlError):
            services = _configured(kubectl).items("services")
            outcome = _examine(manifest, services)
    findings = [_without_made_up_name(manifest, finding) for finding in merge(_with_fixes(outcome, services))]
    gaps = list(unique((*outcome.gaps[:_MAX_GAPS], *gaps)))
    errors, pods = unique(finding.code for finding in findings if finding.is_error), outcome.view.pods
    jobs = [describe_job(job) for job in outcome.jobs if job.hosts][:3]
    scope = "only the manifest was checked, and not its image or the nodes"
    reasons = [join_names(errors), f"{manifest.kind} {name_of(manifest.job)}".strip(), *jobs, *gaps, scope]
    paths = [short_path(manifest.path)] if manifest.path else []
    position = {name: index for index, name in enumerate(pods)}
    return one_check_report(
        "launch",
        "failed" if errors else "not_run" if gaps else "passed",
        "; ".join(map(_without_arguments, filter(None, reasons))),
        {"tested": len(pods), "possible": len(pods), "unit": "pods"},
        [finding_data(finding, invocation, position, manifests=paths) for finding in findings],
        repeat_command(invocation),
    )
