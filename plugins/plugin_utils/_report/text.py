"""Render the report as text for a terminal."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .._common.text import grouped, join_names, one_line
from .._config.yaml_edit import block_lines
from .counters import rise_text
from .model import Changes, FindingData, RankData, Report, StepData, is_blaming
from .strict import failing_warnings, gap_failures, strict_lines
from .wording import DISRUPTIVE, PATCH_BY_HAND, group_drift, largest_rises

_MAX_LINES = 12
_MAX_NAMES = 6
# Of 30 lines, this leaves 9 for a playbook's progress, a warning and the scheduler.
_BRIEF_LINES = 21


def _printable(lines: Iterable[str]) -> str:
    return "\n".join(map(one_line, lines))


def _full_list(label: str, names: Sequence[str]) -> list[str]:
    """Return lines with all the names, if `join_names` omits some. A job's output may be all that is left of a run."""
    if len(names) <= _MAX_NAMES:
        return []
    return textwrap.wrap(f"{label}: {', '.join(names)}", 116, break_long_words=False, break_on_hyphens=False)


def step_text(step: StepData) -> str:
    """Return what the step does, with a warning if it is disruptive."""
    return step["text"] + (f" {DISRUPTIVE}" if step.get("disruptive") else "")


def _rows(steps: list[StepData]) -> Iterator[tuple[str, str]]:
    """Yield the labelled rows of one step, which may be the same for several nodes."""
    step = steps[0]
    if "command" not in step:
        yield from [("Fix:", step["option"]), ("", step["text"])] if "option" in step else [("Fix:", step["text"])]
        if "patch" in step:
            yield from (("", line) for line in (PATCH_BY_HAND, *block_lines(step["patch"])))
        return
    verb, nodes = "Run" if step.get("launch") else "Fix", [str(item["run_on"]) for item in steps]
    where = f"{len(nodes)} nodes" if len(nodes) > _MAX_NAMES else join_names(nodes)
    yield f"{verb}:" if where == "controller" else f"{verb}, on {where}:", step["command"]
    yield "", step_text(step)
    yield from (("", line) for line in _full_list("Nodes", nodes))


def _group_steps(steps: list[StepData]) -> list[list[StepData]]:
    """Group the steps of nodes that have the same ones, if there are many. Each node's steps keep their order."""
    if len(steps) <= _MAX_LINES:
        return [[step] for step in steps]
    keys = [json.dumps({**step, "run_on": None}) for step in steps]
    scripts = grouped((step.get("run_on"), key) for step, key in zip(steps, keys, strict=True))
    script_of = {node: "\n".join(script) for node, script in scripts.items()}
    groups = grouped(((script_of[step.get("run_on")], key), step) for step, key in zip(steps, keys, strict=True))
    return list(groups.values())


def _steps(finding: FindingData, validate_command: str | None) -> Iterator[str]:
    rows = [row for steps in _group_steps(finding["fix"]) for row in _rows(steps)]
    has_next_step = any(step.get("command") == validate_command or "user" in step for step in finding["fix"])
    if validate_command and not has_next_step:
        rows.append(("Then:", validate_command))
    width = max((len(label) for label, _text in rows), default=0)
    return (f"  {label:{width}}  {text}" for label, text in rows)


def _format_time(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def _waiver_and_history(finding: FindingData) -> Iterator[str]:
    if waiver := finding.get("waiver"):
        yield f"Waived until {waiver['expires']}: {waiver['reason']}"
    if history := finding.get("history"):
        if history["new_on"] == finding["hosts"]:
            yield "New in this run."
        else:
            spread = f", and new on {join_names(history['new_on'])}" if history["new_on"] else ""
            yield f"Open since {_format_time(history['since'])}{spread}."


def finding_text(finding: FindingData, validate_command: str | None = None) -> str:
    location = ", ".join([join_names(finding["hosts"]), *finding["rails"]])
    facts = [*_waiver_and_history(finding), finding["summary"], *finding["evidence"]]
    facts += _full_list("Nodes", finding["hosts"])
    facts += [f"It may also be: {', '.join(finding['candidates'])}"] if finding["candidates"] else []
    facts += [f"Jobs see: {finding['jobs_see']}"] if finding["jobs_see"] else []
    label = "WAIVED" if "waiver" in finding else "FAIL" if finding["severity"] == "error" else "WARN"
    heading = f"{label}  {finding['code']}  {location}"
    return _printable([heading, "", *(f"  {fact}" for fact in facts), "", *_steps(finding, validate_command), ""])


def _truncate(lines: list[str]) -> list[str]:
    omitted = len(lines) - _MAX_LINES
    return [*lines[:_MAX_LINES], f"{omitted} more like these are in report.json."] if omitted > 0 else lines


def _change_lines(changes: Changes) -> Iterator[str]:
    for label, items in (("Resolved", changes["resolved"]), ("Not ruled out by this run", changes["not_retested"])):
        for item in items:
            yield f"{label}: {item['code']} on {join_names(item['hosts'])}, first found {_format_time(item['since'])}."
    drift = group_drift(changes).items()
    lines = [f"Drift: on {join_names(nodes)}, {what} was {old} and is {new}." for (what, old, new), nodes in drift]
    yield from _truncate(lines)
    rises = largest_rises(changes)
    yield from _truncate([f"Counter: on {at['node']}, {at['device']} {rise_text(at)}." for at in rises])


def _history(report: Report) -> Iterator[str]:
    if problem := report.get("history_problem"):
        yield from (f"  {problem}", "")
    if not (changes := report.get("changes")):
        return
    if not changes["previous_run"]:
        yield "  The history starts with this run."
    elif lines := list(_change_lines(changes)):
        yield f"  Since the run of {_format_time(changes['previous_run'])}:"
        yield from (f"    {line}" for line in lines)
    elif not any(finding["history"]["state"] == "new" for finding in report["findings"]):
        yield f"  Nothing has changed since the run of {_format_time(changes['previous_run'])}."
    else:
        return
    yield ""


def _deferred(report: Report) -> Iterator[str]:
    """List the deferred nodes, starting with those that passed under load longest ago."""
    nodes = grouped((node.get("last_proved_at", ""), node["name"]) for node in report["nodes"] if "deferred" in node)
    lines, never = [], ", no earlier pass under load" if "changes" in report else ""
    for time, names in sorted(nodes.items()):
        last_pass = f", last passed under load {_format_time(time)}" if time else never
        lines.append(f"Deferred: {join_names(names)}{last_pass}.")
    return (f"  {line}" for line in _truncate(lines))


def _ranks(ranks: list[RankData]) -> Iterator[str]:
    """List which ranks connect to each address, and which node listens there."""
    clients = defaultdict(list)
    for rank in ranks:
        process = f"process {rank['pid']}" if rank["rank"] is None else f"rank {rank['rank']}"
        for connection in rank["dials"]:
            key = connection["address"], connection["port"], connection["state"], connection["listener"]
            clients[key].append(f"{process} on {rank.get('pod', rank['node'])}")
    for (address, port, state, listener), names in list(clients.items())[:_MAX_LINES]:
        where = f"{address} port {port}, where {listener or 'nothing'} listens"
        yield f"  {where}. {'Connecting' if state == 'dialling' else state.capitalize()}: {join_names(names)}."
    yield from [""] if clients else []


def _notes(report: Report) -> Iterator[str]:
    for fabric in report["fabrics"]:
        if (found := fabric["discovered"]) and found["fabric_networks"]:
            yield f"  Discovered for {fabric['name']}:  fabric_networks: {json.dumps(found['fabric_networks'])}"
            yield from [f"  This is a guess: {found['doubt']}."] if found["doubt"] else []
            yield from (f"  Left out {ports}." for ports in found.get("left_out", ()))
            yield ""
    yield from _history(report)
    if deferred := list(_deferred(report)):
        yield from (*deferred, "")
    yield from _ranks(report.get("ranks", []))


def _checks(report: Report) -> Iterator[str]:
    for check in report["checks"]:
        coverage = check["coverage"]
        tested = f"{coverage['tested']} of {coverage['possible']} {coverage['unit']}" if coverage["tested"] else ""
        # Inspect and explain list in the reason what they saw or ignored.
        is_list = "ranks" in report or check["name"] == "log"
        first, *rest = check["reason"].split("; ") if is_list else [check["reason"]]
        yield f"  {check['name']:12} {check['status']:15} {'; '.join(filter(None, [tested, first]))}"
        yield from (f"    {part}" for part in rest)
    yield ""
    if lines := list(strict_lines(report)):
        yield from [*lines, ""] if lines[-1] else lines


def _conclusion(report: Report) -> Iterator[str]:
    if report["left_out"]:
        yield f"  This run saw only part of the cluster. Left out: {join_names(report['left_out'])}."
    if missing := report.get("nodes_missing"):
        yield (
            f"  This run saw only part of the cluster. It is missing {missing} of "
            "fabric_expected_nodes, as happens in an AWX job slice."
        )
    count = Counter(node["status"] for node in report["nodes"])
    untested = f" {count['untested']} could not be fully tested." if count["untested"] else ""
    if report["nodes"]:
        yield f"  {count['fit']} of {len(report['nodes'])} nodes are fit for jobs.{untested}"


def _administrator_note(report: Report) -> Iterator[str]:
    if note := report.get("note_for_administrator"):
        yield from ("  To send to your administrator:", "", *(f"    {line}" for line in note.split("\n")), "")


def _next_steps(report: Report) -> Iterator[str]:
    steps = report.get("next_steps", [])
    for index, step in enumerate(steps):
        yield from (f"  {'Then:' if index else 'Next:'}  {step['command']}", f"         {step['text']}")
    yield from [""] if steps else []


def _shortened(notes: list[str], room: int) -> list[str]:
    notes = list(filter(None, notes))
    if len(notes) <= room:
        return notes
    return [*notes[: room - 1], f"  {len(notes) - room + 1} more notes are in report.json, and -v prints them."]


def report_text(report: Report, where: str = "", brief: bool = False) -> str:
    """Return the checks, the findings and then the verdict, with `where` as its last line.

    With `brief`, a pass that has no findings leaves out the notes that would make it longer than a screen.
    """
    notes, checks = list(_notes(report)), list(_checks(report))
    findings = [finding_text(finding, report["validate_command"]) for finding in report["findings"]]
    verdict = [*_administrator_note(report), f"Verdict: {report['verdict'].upper()}"]
    ending = [*_next_steps(report), *_conclusion(report), *([f"  {where}"] if where else [])]
    if brief and report["verdict"] == "pass" and not findings and report["nodes"] and "acceptance" not in report:
        notes = _shortened(notes, max(_BRIEF_LINES - 1 - len([*checks, *verdict, *ending]), 2))
    elif ending:
        verdict.append("")
    return "\n".join([_printable(["", *notes, *checks]), *findings, _printable([*verdict, *ending, ""])])


def _own_text(steps: list[StepData], hosts: list[str], names_host: re.Pattern[str]) -> str:
    """Return the first step's text, or if that is about another of the hosts, the first that names this one."""
    first = steps[0]["text"]
    if set(re.findall(r"[\w.-]*[\w-]", first)).isdisjoint(hosts):
        return first
    return next(filter(names_host.search, (step["text"] for step in steps)), first)


def _failure_line(finding: FindingData, host: str) -> str:
    names_host = re.compile(rf"(?<![\w.-]){re.escape(host)}(?![\w-])")
    cause = next(filter(names_host.search, [finding["summary"], *finding["evidence"]]), finding["summary"])
    steps = [step for step in finding["fix"] if step.get("run_on") in (host, "controller", None)] or finding["fix"]
    fix = " && ".join(step["command"] for step in steps if "command" in step)
    options = " ".join(step["option"] for step in steps if "option" in step)
    patches = " and ".join(json.dumps(step["patch"]) for step in steps if "patch" in step and "command" not in step)
    others = [options and f"run the container with {options}", patches and f"patch the pod templates with {patches}"]
    fix = "; ".join(filter(None, [fix, *others]))
    fix = fix or _own_text(steps, finding["hosts"], names_host)
    if expired := finding.get("expired_waiver"):
        cause += f" Its waiver expired on {expired['expires']}."
    label = f"Fix ({DISRUPTIVE.lower().rstrip('.')})" if any(step.get("disruptive") for step in steps) else "Fix"
    return f"{finding['code']}: {cause} {label}: {fix}"


def failure_lines(report: Report) -> dict[str, str]:
    """Return a one-line failure message for each host that must fail."""
    blaming = [*filter(is_blaming, report["findings"]), *failing_warnings(report)]
    reasons = grouped((host, _failure_line(finding, host)) for finding in blaming for host in finding["hosts"])
    for host, reason in gap_failures(report):
        reasons[host].append(reason)
    for check in report["checks"] if report["verdict"] == "incomplete" and "acceptance" not in report else ():
        for host in check["not_run_on"]:
            reasons[host].append(f"incomplete: the {check['name']} check did not run ({check['reason']}).")
    if report["verdict"] == "incomplete" and (steps := report.get("next_steps")):
        for lines in reasons.values():
            lines.append(f"Next: {' && '.join(step['command'] for step in steps)}")
    return {host: one_line(" | ".join(lines)) for host, lines in reasons.items()}
