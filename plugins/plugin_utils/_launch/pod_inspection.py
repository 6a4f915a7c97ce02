"""Build the report of an inspection that ran in a job's own pods."""

from __future__ import annotations

import re
from dataclasses import replace

from .._cluster.observations import Invocation
from .._findings.finding import MAX_EVIDENCE, Finding, Provision, Step
from .._pods.job_pods import JobPods
from .._report.model import Report
from .._validation.diagnose.names import PEER_NAME_MISMATCH
from .cluster_view import ClusterView
from .job_pods import crashed, first_failed, on_nodes, state_of, unstarted, validation
from .progress.steps import validate_step
from .report import build_report
from .rounds import JobCheck
from .rules.examine import as_warning
from .rules.faults import RANK_LAYOUT
from .rules.master import MASTER_ADDRESS

_OF_UNSEEN_PODS = (RANK_LAYOUT, MASTER_ADDRESS, PEER_NAME_MISMATCH)
"""What a job seems to have if one of its pods is absent, or was not inspected."""
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:]+")
_BY_NAME = Step(
    "Name the first pod as HOSTNAME.SUBDOMAIN of a headless Service that selects it, since its address will change. "
    "Preflight checks that name in the manifest."
)
_CREATE_AGAIN = Step("Make that change in the job's manifest, and create the job again.")
_NO_PYTHON = "it has no Python 3.8 or later, or no /bin/sh (if Python is not on its PATH, set fabric_job_python)"


def _unseen(job: JobPods, check: JobCheck) -> dict[str, str]:
    """Return why each pod was not inspected."""
    reasons = {pod.name: state_of(pod) for pod in job.pods if not pod.is_running}
    for name, record in check.cluster.observations.records.items():
        if problem := record.problem:
            lacks_python = problem.kind == "python" or '"/bin/sh": stat' in problem.message
            reasons[name] = f"the pod {name} was not inspected: {_NO_PYTHON if lacks_python else problem.message}"
    return reasons


def _for_manifest(finding: Finding, cluster: ClusterView) -> Finding:
    """Replace the commands that start the ranks again. A pod's address does not outlast it, so no step may use one."""
    others = [step for step in finding.fix if not (isinstance(step, Step) and step.launch)]
    if len(others) == len(finding.fix):
        return finding
    kept = [step for step in others if not any(map(cluster.owners, _ADDRESS.findall(step.text)))]
    return replace(finding, fix=(*kept, *([_BY_NAME] if kept != others else []), _CREATE_AGAIN))


def pod_report(job: JobPods, check: JobCheck, to_validate: Invocation) -> Report:
    """Return the report. The records are those of the pods that run, and `to_validate` is how to start a validation."""
    unseen, current = _unseen(job, check), [pod for pod in job.pods if pod not in job.replaced]
    has_unseen = any(pod.name in unseen and pod.status.get("phase") != "Succeeded" for pod in current)
    failed = first_failed(pod for pod in current if not pod.is_running)[:1]
    advice = "Have Railyard explain these pods, which reads their logs."
    causes = [*unstarted(job), *(crashed(pod, advice) for pod in failed)]
    swap: dict[Step | Provision, Step] = {validate_step(check.cluster): validation(job, to_validate)}

    def revise(findings: list[Finding], is_moving: bool) -> tuple[list[Finding], list[str]]:
        doubtful = [item for item in findings if (has_unseen or causes) and item.fault in _OF_UNSEEN_PODS]
        seen = tuple(item.summary for item in doubtful)
        own = [replace(item, evidence=seen) for item in (map(as_warning, causes) if is_moving else causes)]
        kept = [
            _for_manifest(replace(item, fix=tuple(swap.get(step, step) for step in item.fix)), check.cluster)
            for item in findings
            if item not in doubtful
        ]
        gaps = [*unseen.values()][:MAX_EVIDENCE] + [f"{len(unseen) - MAX_EVIDENCE} more"] * (len(unseen) > MAX_EVIDENCE)
        gaps += (f"{item.owner} lacks {item.wanted - item.found} of its pods" for item in job.shortfalls)
        return on_nodes(job, [*own, *kept]), gaps

    report = build_report(check, revise=revise)
    (result,), nodes = report["checks"], {pod.name: pod.node for pod in job.pods}
    result["reason"] = "; ".join(filter(None, [result["reason"], *job.notes]))
    result["coverage"] |= {"possible": len(job.pods), "unit": "pods"}
    for rank in report["ranks"]:
        rank["pod"], rank["node"] = rank["node"], nodes[rank["node"]]
    return report
