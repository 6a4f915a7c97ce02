"""The report for a person at a terminal."""

from __future__ import annotations

import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .._common.text import join_names, one_line
from .report import Report, is_blaming

_MANY = 12
_LISTED = 6


def _printable(lines: Iterable[str]) -> str:
    return "\n".join(map(one_line, lines))


def _in_full(label: str, names: Sequence[str]) -> list[str]:
    """A job's output may be all that is left of a run, so it has the names that `listing` leaves out."""
    if len(names) <= _LISTED:
        return []
    return textwrap.wrap(f"{label}: {', '.join(names)}", 116, break_long_words=False, break_on_hyphens=False)


def _rows(steps: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """One step, or the same one for several nodes."""
    step = steps[0]
    if "command" not in step:
        yield from [("Fix:", step["option"]), ("", step["text"])] if "option" in step else [("Fix:", step["text"])]
        return
    verb, nodes = "Run" if step.get("launch") else "Fix", [item["run_on"] for item in steps]
    where = f"{len(nodes)} nodes" if len(nodes) > _LISTED else join_names(nodes)
    yield f"{verb}:" if where == "controller" else f"{verb}, on {where}:", step["command"]
    yield "", step["text"] + (" It may drop the link." if step["disruptive"] else "")
    yield from (("", line) for line in _in_full("Nodes", nodes))


def _alike(steps: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Where there are many, the nodes that have the same steps share them. Each node's stay in their order."""
    if len(steps) <= _MANY:
        return [[step] for step in steps]
    keys = [json.dumps({**step, "run_on": None}) for step in steps]
    scripts = defaultdict(list)
    for step, key in zip(steps, keys, strict=True):
        scripts[step.get("run_on")].append(key)
    kinds: dict[tuple[str, ...], int] = {}
    kind_of = {node: kinds.setdefault(tuple(script), len(kinds)) for node, script in scripts.items()}
    groups = defaultdict(list)
    for step, key in zip(steps, keys, strict=True):
        groups[kind_of[step.get("run_on")], key].append(step)
    return list(groups.values())


def _steps(finding: dict[str, Any], validate_command: str | None) -> Iterator[str]:
    rows = [row for steps in _alike(finding["fix"]) for row in _rows(steps)]
    if validate_command and all(
        step.get("command") != validate_command and "user" not in step for step in finding["fix"]
    ):
        rows.append(("Then:", validate_command))
    width = max((len(label) for label, _text in rows), default=0)
    return (f"  {label:{width}}  {text}" for label, text in rows)


def _when(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def _standing(finding: dict[str, Any]) -> Iterator[str]:
    if waiver := finding.get("waiver"):
        yield f"Waived until {waiver['expires']}: {waiver['reason']}"
    if history := finding.get("history"):
        if history["new_on"] == finding["hosts"]:
            yield "New in this run."
        else:
            spread = f", and new on {join_names(history['new_on'])}" if history["new_on"] else ""
            yield f"Open since {_when(history['since'])}{spread}."


def finding_text(finding: dict[str, Any], validate_command: str | None = None) -> str:
    place = ", ".join([join_names(finding["hosts"]), *finding["rails"]])
    facts = [*_standing(finding), finding["summary"], *finding["evidence"], *_in_full("Nodes", finding["hosts"])]
    facts += [f"It may also be: {', '.join(finding['candidates'])}"] if finding["candidates"] else []
    facts += [f"Jobs see: {finding['jobs_see']}"] if finding["jobs_see"] else []
    label = "WAIVED" if "waiver" in finding else "FAIL" if finding["severity"] == "error" else "WARN"
    heading = f"{label}  {finding['code']}  {place}"
    return _printable([heading, "", *(f"  {fact}" for fact in facts), "", *_steps(finding, validate_command), ""])


def _some(lines: list[str]) -> list[str]:
    return [*lines[:_MANY], f"{len(lines) - _MANY} more like these are in report.json."] if lines[_MANY:] else lines


def _changed(changes: dict[str, Any]) -> Iterator[str]:
    for label, key in (("Resolved", "resolved"), ("Not ruled out by this run", "not_retested")):
        for item in changes[key]:
            yield f"{label}: {item['code']} on {join_names(item['hosts'])}, first found {_when(item['since'])}."
    drift = defaultdict(list)
    for item in changes["drift"]:
        before, after = ("unset" if item[key] is None else item[key] for key in ("before", "after"))
        drift[f"{item['what']} was {before} and is {after}"].append(item["node"])
    yield from _some([f"Drift: on {join_names(nodes)}, {what}." for what, nodes in drift.items()])
    rises = sorted(changes["counters"], key=lambda item: -item["rise"])
    yield from _some([f"Counted: on {at['node']}, {at['device']} {at['counter']} +{at['rise']}." for at in rises])


def _history(report: Report) -> Iterator[str]:
    if problem := report.get("history_problem"):
        yield from (f"  {problem}", "")
    if not (changes := report.get("changes")):
        return
    if not changes["previous_run"]:
        yield "  The history starts with this run."
    elif lines := list(_changed(changes)):
        yield f"  Since the run of {_when(changes['previous_run'])}:"
        yield from (f"    {line}" for line in lines)
    elif not any(finding["history"]["state"] == "new" for finding in report["findings"]):
        yield f"  Nothing has changed since the run of {_when(changes['previous_run'])}."
    else:
        return
    yield ""


def _deferred(report: Report) -> Iterator[str]:
    """Those that have gone longest without proof come first."""
    nodes = defaultdict(list)
    for node in report["nodes"]:
        if "deferred" in node:
            nodes[node.get("last_proved_at", "")].append(node["name"])
    lines = []
    for time, names in sorted(nodes.items()):
        proved = f", last proved {_when(time)}" if time else ", not yet proved" if "changes" in report else ""
        lines.append(f"Deferred: {join_names(names)}{proved}.")
    return (f"  {line}" for line in _some(lines))


def _ranks(ranks: list[dict[str, Any]]) -> Iterator[str]:
    """Who dials which address, and whether anyone listens there."""
    callers = defaultdict(list)
    for rank in ranks:
        who = f"process {rank['pid']}" if rank["rank"] is None else f"rank {rank['rank']}"
        for dial in rank["dials"]:
            callers[tuple(dial.values())].append(f"{who} on {rank['node']}")
    for (address, port, state, listener), names in list(callers.items())[:_MANY]:
        where = f"{address} port {port}, where {listener or 'nobody'} listens"
        yield f"  {where}. {state.capitalize()}: {join_names(names)}."
    yield from [""] if callers else []


def _closing(report: Report) -> Iterator[str]:
    yield from _ranks(report.get("ranks", []))
    yield from _history(report)
    for fabric in report["fabrics"]:
        if (found := fabric["discovered"]) and found["fabric_networks"]:
            yield f"  Discovered for {fabric['name']}:  fabric_networks: {json.dumps(found['fabric_networks'])}"
            yield f"  This is a guess: {found['doubt']}." if found["doubt"] else ""
    for check in report["checks"]:
        coverage = check["coverage"]
        tested = f"{coverage['tested']} of {coverage['possible']} {coverage['unit']}" if coverage["tested"] else ""
        yield f"  {check['name']:12} {check['status']:15} {'; '.join(filter(None, [tested, check['reason']]))}"
    yield ""
    if report["left_out"]:
        yield f"  This run saw only part of the cluster. Left out: {join_names(report['left_out'])}."
    if missing := report.get("nodes_missing"):
        yield (
            f"  This run saw only part of the cluster. Its inventory lacks {missing} of fabric_expected_nodes, "
            "as that of a job slice does."
        )
    yield from _deferred(report)
    count = Counter(node["status"] for node in report["nodes"])
    untested = f" {count['untested']} could not be fully tested." if count["untested"] else ""
    if report["nodes"]:
        yield f"  {count['fit']} of {len(report['nodes'])} nodes are fit for jobs.{untested}"
    if note := report.get("note_for_administrator"):
        yield from ("  To send to your administrator:", "", *(f"    {line}" for line in note.split("\n")), "")


def report_text(report: Report) -> str:
    findings = [finding_text(finding, report["validate_command"]) for finding in report["findings"]]
    verdict = f"Verdict: {report['verdict'].upper()}"
    return "\n".join(["", *findings, verdict, "", _printable(_closing(report))])


def failure_lines(report: Report) -> dict[str, str]:
    """For each host that must fail, why, in one line."""
    reasons: dict[str, list[str]] = {}
    for finding in report["findings"]:
        for host in finding["hosts"] if is_blaming(finding) else ():
            own = re.compile(rf"(?<![\w.-]){re.escape(host)}(?![\w-])")
            cause = next(filter(own.search, [finding["summary"], *finding["evidence"]]), finding["summary"])
            steps = [step for step in finding["fix"] if step.get("run_on") in (host, "controller", None)] or finding[
                "fix"
            ]
            fix = " && ".join(step["command"] for step in steps if "command" in step)
            options = " ".join(step["option"] for step in steps if "option" in step)
            fix = "; ".join(filter(None, [fix, options and f"run the container with {options}"])) or steps[0]["text"]
            if expired := finding.get("expired_waiver"):
                cause += f" Its waiver expired on {expired['expires']}."
            reasons.setdefault(host, []).append(f"{finding['code']}: {cause} Fix: {fix}")
    for check in report["checks"] if report["verdict"] == "incomplete" else ():
        for host in check["not_run_on"]:
            reasons.setdefault(host, []).append(
                f"incomplete: the {check['name']} check did not run ({check['reason']})."
            )
    return {host: one_line(" | ".join(lines)) for host, lines in reasons.items()}
