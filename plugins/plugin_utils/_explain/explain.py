"""Build a report from a job's log, without access to the cluster."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .._catalogue import CATALOGUE
from .._cluster.commands import repeat_command
from .._cluster.observations import Invocation
from .._common.command import Command, command
from .._common.errors import SettingsError
from .._common.ranges import fold_names
from .._common.text import grouped, join_names, unique
from .._findings.finding import Finding, Step, merge
from .._findings.logs.cause import Cause
from .._findings.logs.causes import root_causes
from .._findings.logs.job_log import JobLog
from .._findings.logs.message import Kind, Stage
from .._findings.logs.scan import Scan, Sighting
from .._findings.logs.survival import FAILURES, in_teardown, survived
from .._report.model import Coverage, Report
from .._report.report import finding_data, one_check_report
from .._validation.tally import Status
from .dumps import is_dump, read_dumps, with_dumps
from .files import log_files, read_chunks

_MAX_NOTES = 10
_MAX_QUOTES = 5
_MAX_UNKNOWN_QUOTES = 3


def _one_of_each(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Return the first sighting of each message, and of each line only one."""
    by_message = grouped((item.message, item) for item in sightings)
    return [same[0] for same in grouped((items[0].quote, items[0]) for items in by_message.values()).values()]


def _evidence(cause: Cause) -> tuple[str, ...]:
    own = _one_of_each([cause.lead, *cause.supporting])[:_MAX_QUOTES]
    places = {(item.file, item.first[0], item.writer) for item in own}
    following = [item for item in cause.consequences if (item.file, item.first[0], item.writer) not in places]
    lines = [item.quote for item in own] + cause.reasons
    lines += [f"Follow-on error at {item.quote}" for item in _one_of_each(following)[:_MAX_QUOTES]]
    if cause.lead.kind is Kind.RETRY and cause.severity == "warning":
        lines.append("The library tries again, and the log does not show whether it succeeded.")
    elif cause.lead.kind is Kind.RETRY:
        lines.append("The library tried again, and the log shows no progress after that.")
    elif cause.lead.kind is Kind.SYMPTOM and not cause.summary and cause.lead.message.stage > Stage.STORE:
        lines.append("This also appears when a rank dies of another cause, so check the other ranks' logs too.")
    return tuple(lines)


def finding_of(log: JobLog, cause: Cause, validate: Step) -> Finding:
    fault, others = CATALOGUE[cause.codes[0]], cause.codes[1:]
    writers = log.names(item for item in cause.supporting if item.kind is not Kind.CONTEXT)
    source = "The log says of {}" if "host" in cause.lead.groups else "The log of {} says"
    summary = cause.summary or f"{source.format(join_names(writers))} that {cause.lead.meaning}."
    # A message's own fix is for its own first code, and a code's general fix would mislead beside other candidates.
    own_fix = cause.fix if cause.summary or cause.codes[:1] == cause.lead.message.codes[:1] else ""
    text = own_fix or (fault.fix if not others or fault.scope == "job" else "")
    on_nodes = any(CATALOGUE[code].scope != "job" for code in cause.codes)
    fix = (*([Step(text)] if text else []), *([validate] if on_nodes else []))
    victims = log.names([*cause.supporting, *cause.consequences])
    affected = tuple(name for name in victims if name not in cause.hosts)
    return Finding(fault, cause.hosts, summary, fix, _evidence(cause), cause.severity, None, affected, others)


def _unexplained(log: JobLog, outlived: set[Sighting]) -> list[str]:
    """Return what a log without a known cause does show, and what would tell more."""
    errors = [item for item in log.of_kind(*FAILURES) if item not in outlived]
    if echo := next((item for item in errors if item.kind is Kind.ECHO), None):
        peer = log.peer(echo)
        wanted = f"the log of {peer}" if peer and peer != log.writer(echo).host else "every rank's log"
        return [f"it shows only that another rank failed first ({echo.quote}); give {wanted}"]
    has_ended = any(item.kind is Kind.END for item in errors)
    if (log.of_kind(Kind.FINISH) or log.named("job-over")) and not has_ended:
        return ["the job finished, and no error that Railyard knows stopped it"]
    parts = ["it has no error that Railyard knows"]
    odd = log.of_kind(Kind.UNKNOWN) or [item for item in errors if item.kind is Kind.END]
    quotes = unique(item.quote for item in odd[:_MAX_NOTES])[:_MAX_UNKNOWN_QUOTES]
    if quotes:
        parts.append(f"its first errors are {join_names([f'({quote})' for quote in quotes])}")
    if not has_ended:
        parts.append("if the job hangs, have Railyard inspect it while it does")
    if not log.named("nccl-info") and (not quotes or any("NCCL" in quote for quote in quotes)):
        parts.append("if it uses NCCL, run it again with NCCL_DEBUG=INFO")
    return parts


def log_reason(log: JobLog, outlived: set[Sighting], causes: list[Cause], codes: Sequence[str] = ()) -> list[str]:
    """Return the parts of the check's reason. `codes` are those of errors that were found outside the log."""
    codes = unique((*codes, *(cause.codes[0] for cause in causes if cause.severity == "error")))
    parts = [join_names(codes)] if codes else _unexplained(log, outlived)
    used = {item.message for cause in causes for item in cause.supporting}
    harmless = _one_of_each(item for item in log.of_kind(Kind.HARMLESS) if item.message not in used)
    passed = _one_of_each(item for item in log.sightings if item in outlived and item.message.codes)
    late = in_teardown(log)
    parts += [
        f"ignored {item.place}: it came after the job's end"
        if item in late
        else f"ignored {item.place}: {item.meaning}, but the job went on"
        for item in passed[:_MAX_QUOTES]
    ]
    return parts + [f"ignored {item.place}: {item.meaning}" for item in harmless[:_MAX_NOTES]]


def _validation(hosts: list[str], invocation: Invocation) -> tuple[Command, str]:
    """Return the command that validates the job's nodes, and what the user must add to it.

    Without an inventory, the nodes are the hosts in the log.
    """
    if "-i" in invocation.command:
        return repeat_command(invocation), ""
    missing = "" if hosts[1:] else " The log does not name all of them, so list them in {}."
    if invocation.is_railyard:
        return repeat_command(invocation, "--nodes", fold_names(hosts) or "NODES"), missing.format("--nodes")
    inventory = ("-i", f"{','.join(hosts)},", "-e", "fabric_group=all") if hosts[1:] else ("-i", "hostfile")
    return command(*invocation.command, *inventory, invocation.validate), missing.format("a file named hostfile")


def _named_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Return each log file with its name in the report, which is relative to the directory that has them all."""
    directories = (path if path.is_dir() else path.parent for path in paths)
    top = os.path.commonpath([os.path.abspath(directory) for directory in directories])
    return {file: os.path.relpath(file, top) for path in paths for file in log_files(path)}


def log_report(
    findings: list[Finding], reason: list[str], files: int, unread: list[str], validate: Step, invocation: Invocation
) -> Report:
    """Return the report on so many files. `unread` has a note for each that was not read in full."""
    status: Status = "failed" if any(finding.is_error for finding in findings) else "not_run"
    names = {name for finding in findings for name in (*finding.hosts, *finding.affected)}
    position = {name: index for index, name in enumerate(sorted(names))}
    coverage: Coverage = {"tested": files - len(unread), "possible": files, "unit": "files"}
    data = [finding_data(finding, invocation, position) for finding in findings]
    is_needed = not findings or any(validate in finding.fix for finding in findings)
    line = validate.command if is_needed else None
    return one_check_report("log", status, "; ".join([*reason, *unread[:_MAX_NOTES]]), coverage, data, line or "")


def explain(paths: Sequence[Path], invocation: Invocation) -> Report:
    """Return the report on log files, or directories of logs, of one job."""
    scan, files = Scan(), _named_files(paths)
    notes: list[str] = []
    dump_files = {file: name for file, name in files.items() if is_dump(file)}
    dumps = read_dumps(dump_files, notes)
    for file, name in (item for item in files.items() if item[0] not in dump_files):
        try:
            scan.read(name, read_chunks(file, notes))
        except SettingsError as error:
            # A job's directory often holds checkpoints too, which are zip files.
            if len(files) == 1:
                raise
            notes.append(f"not read: {error}".removesuffix("."))
    log = JobLog(scan)
    outlived = survived(log)
    causes = root_causes(log, outlived)
    hosts = sorted({*log.hosts, *filter(None, log.rank_hosts.values())})
    validate_command, missing = _validation(hosts, invocation)
    text = f"Validate the job's nodes to find the cause, the node and the exact fix.{missing}"
    validate = Step(text, validate_command, "controller")
    findings = with_dumps(merge(finding_of(log, cause, validate) for cause in causes), dumps, log.rank_hosts)
    return log_report(findings, log_reason(log, outlived, causes), len(files), notes, validate, invocation)
