"""Build a report from the logs, the statuses and the events of a job's pods."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from .._cluster.observations import Invocation
from .._common.text import grouped
from .._findings.finding import Finding, merge
from .._findings.logs.cause import Cause
from .._findings.logs.causes import root_causes
from .._findings.logs.job_log import JobLog
from .._findings.logs.message import Kind, Stage
from .._findings.logs.prefixes import time_of
from .._findings.logs.scan import Scan
from .._findings.logs.survival import FAILURES, survived
from .._launch.job_pods import crashed, first_failed, on_nodes, state_of, unstarted, validation
from .._pods.job_pods import JobPod, JobPods
from .._pods.kubectl import Kubectl, KubectlError
from .._report.model import Report
from .explain import finding_of, log_reason, log_report
from .files import text_chunks

_AT_ONCE = 8
_MAX_LINES = 6
_STAMP = re.compile(r"^\d{4}-\S+ ?", re.MULTILINE)
_GONE = "unable to retrieve container logs"
_NEEDS_PEERS = {"master-address", "peer-name-unresolved", "pod-name-unresolved", "peer-name-mismatch", "rank-layout"}
_UNKNOWN = "Its log has no error that Railyard knows. Read its end with `kubectl logs`."
_KILLED = (
    " SIGKILL comes from the kernel when the node lacks memory, or from the kubelet after a failed liveness probe."
)


class _Log(NamedTuple):
    pod: JobPod
    container: str
    is_previous: bool

    @property
    def name(self) -> str:
        return f"{self.pod.name}/{self.container}{'.previous' if self.is_previous else ''}"


def _logs(pod: JobPod) -> Iterator[_Log]:
    for status in pod.containers:
        if "terminated" in status.get("lastState", {}):
            yield _Log(pod, status["name"], True)
        if "waiting" not in status.get("state", {}):
            yield _Log(pod, status["name"], False)


def _seconds(text: str) -> list[tuple[int, int | None]]:
    """Return the number and the time of the first line of each second, by the runtime's timestamps."""
    stamps = (line[:19] for line in text.split("\n"))
    starts = groupby(enumerate(stamps, 1), key=itemgetter(1))
    return [(next(lines)[0], time_of(stamp)) for stamp, lines in starts]


def _read(job: JobPods, logs: list[_Log]) -> tuple[Scan, list[str]]:
    """Return what the logs have, and a note for each that could not be read."""
    kubectl, scan, notes = Kubectl(job.access), Scan(), []
    seconds = {}

    def fetch(log: _Log) -> str | KubectlError:
        options = (f"--container={log.container}", f"--previous={str(log.is_previous).lower()}", "--timestamps")
        try:
            return kubectl.run("logs", log.pod.name, *options)
        except KubectlError as error:
            return error

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        # In batches, so that only a few logs are in memory at a time.
        for batch in (logs[start : start + _AT_ONCE] for start in range(0, len(logs), _AT_ONCE)):
            for log, text in zip(batch, pool.map(fetch, batch), strict=True):
                if isinstance(text, KubectlError) or text.startswith(_GONE):
                    notes.append(f"not read: {log.name}: {text.output if isinstance(text, KubectlError) else _GONE}")
                else:
                    # A message of several lines is found only without the timestamps.
                    seconds[log.name] = _seconds(text)
                    scan.read(log.name, text_chunks(_STAMP.sub("", text)))
    for item in scan.sightings:
        own = seconds[item.file]
        item.time, item.last_time = (
            own[bisect(own, at[0], key=itemgetter(0)) - 1][1] for at in (item.first, item.last)
        )
    return scan, notes


def _name_writers(scan: Scan, job: JobPods, logs: list[_Log]) -> None:
    """Give the pod's host name to the lines that have none, unless its log has other hosts' lines, as mpirun's does."""
    training = set(job.training)
    hostnames = {log.name: log.pod.hostname for log in logs if log.pod in training}
    for file, sightings in grouped((item.file, item) for item in scan.sightings).items():
        if (own := hostnames.get(file)) and {item.writer.host for item in sightings} <= {None, own}:
            for item in sightings:
                item.writer = item.writer._replace(host=own)


def _needs_no_cause_of_its_own(cause: Cause) -> bool:
    """Return whether a pod that is absent or was killed would make the other pods write this."""
    lead = cause.lead
    is_vague = lead.kind is Kind.CRASH and lead.message.priority < 0
    return lead.kind not in (Kind.CAUSE, Kind.CRASH) or is_vague or cause.codes[0] in _NEEDS_PEERS


def _death(job: JobPods, log: JobLog, errors: list[Cause], lacks_pods: bool) -> Finding | None:
    """Return the finding for the pod that failed first, if its status says more than the logs do."""
    victims = {item.file.partition("/")[0] for item in log.of_kind(Kind.ECHO)}
    endings = [(pod, pod.ending) for pod in first_failed(job.pods) if pod.ending]
    # A pod that is evicted, or loses one process to the kernel, may end later than its peers do.
    killed = [(pod, ending) for pod, ending in endings if ending.by_cluster and ending.reason != "DeadlineExceeded"]
    if not (candidates := killed or [(pod, ending) for pod, ending in endings if pod.name not in victims]):
        return None
    pod, ending = candidates[0]
    if not killed:
        said = any(item.file.startswith(f"{pod.name}/") for item in log.of_kind(*FAILURES))
        ended = time_of(ending.time) or 0
        earlier = [item for item in errors if not _needs_no_cause_of_its_own(item) or (item.lead.time or 0) < ended]
        if lacks_pods or earlier or (errors and said):
            return None
    return crashed(pod, _UNKNOWN + _KILLED * (ending.status == 137))


def explain_pods(job: JobPods, invocation: Invocation) -> Report:
    logs = [item for pod in job.pods for item in _logs(pod)]
    scan, unread = _read(job, logs)
    _name_writers(scan, job, logs)
    log, validate = JobLog(scan), validation(job, invocation)
    outlived = survived(log)
    causes = root_causes(log, outlived)
    errors = [cause for cause in causes if cause.severity == "error"]
    own = list(unstarted(job))
    # A pod that waits to replace another is not why the job died.
    is_first_start = own and log.stage_passed <= Stage.STORE and not job.replaced
    death = _death(job, log, errors, bool(is_first_start))
    if death:
        own.insert(0, death)
    if own and (death or is_first_start):
        following = list(filter(_needs_no_cause_of_its_own, errors))
        causes = [cause for cause in causes if cause not in following]
        lines = [cause.lead for cause in following] or [item for item in log.of_kind(Kind.ECHO) if item not in outlived]
        own[0] = replace(own[0], evidence=tuple(f"Follow-on error at {item.quote}" for item in lines[:_MAX_LINES]))
    findings = on_nodes(job, [*own, *merge(finding_of(log, cause, validate) for cause in causes)])
    reason = log_reason(log, outlived, causes, [finding.code for finding in own])
    states = [state_of(pod) for pod in job.pods if pod.ending or not pod.is_running]
    reason += [*states[:_MAX_LINES], *job.notes]
    return log_report(findings, reason, len(logs), unread, validate, invocation)
