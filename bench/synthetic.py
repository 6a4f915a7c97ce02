"""Time the controller's part of a validation, by running Railyard's own tasks on synthetic records."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench.controller import PlaybookResult, play
from bench.figures import BenchError, Figure
from bench.task_log import Task, largest_result, logging_to, read_tasks

AWX_CHARACTERS = 700_000

_NODES: dict[str, Any] = {"synthetic_nodes": {}}


class Run(NamedTuple):
    tasks: list[Task]
    output: str
    report: Any
    peak_bytes: int


def _play(directory: Path, size: int, tasks: list[Any], **variables: Any) -> tuple[list[Task], PlaybookResult]:
    hosts = dict.fromkeys(f"gpu{number}" for number in range(1, size + 1))
    inventory = {"fabric": {"hosts": hosts, "vars": {"fabric_report_dir": str(directory), **variables}}}
    (directory / "hosts.json").write_text(json.dumps(inventory))
    once = {"hosts": "fabric", "gather_facts": False, "run_once": True, "tasks": tasks}
    (directory / "play.yml").write_text(json.dumps([once]))
    done = play("-i", directory / "hosts.json", directory / "play.yml", **logging_to(directory / "tasks.jsonl"))
    if not done.ok:
        raise BenchError(f"The synthetic run failed:\n{done.output[-4000:]}")
    return read_tasks(directory / "tasks.jsonl"), done


def validate(size: int, faulty: bool = False) -> Run:
    """Run the validate role's rounds, with a single mock task in place of each round's per-node tasks."""
    plan = {"railyard.fabric._plan_round": {"after": "{{ plan.round | default('', true) }}"}, "register": "plan"}
    one_round = [plan, _NODES, {"include_tasks": "round.yml", "when": "plan.round is not none"}]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "round.yml").write_text(json.dumps(one_round))
        steps = [_NODES, *one_round, {"railyard.fabric._report": {}}]
        tasks, done = _play(directory, size, steps, synthetic_faulty=faulty)
        return Run(tasks, done.output, json.loads((directory / "report.json").read_text()), done.peak_bytes)


def plan_roles(size: int) -> list[Task]:
    """Plan the two default roles whose plans differ from node to node."""
    options = {"hostname": "", "repoint": False, "profile": "auto", "debug": True, "overrides": {}, "nccl_version": ""}
    plans = [{"railyard.fabric._plan_role": {"role": role}} for role in ("fabric_hosts", "job_env")]
    with tempfile.TemporaryDirectory() as name:
        return _play(Path(name), size, [{"synthetic_nodes": {"options": options}}, *plans])[0]


def measure(size: int) -> Iterator[Figure]:
    run = validate(size)
    if any(check["status"] != "passed" for check in run.report["checks"]):
        raise BenchError(f"The synthetic cluster did not pass every check:\n{run.output[-4000:]}")
    railyard = [task for task in run.tasks if task.action.startswith("railyard.")]
    seconds, cpu_s = sum(task.seconds for task in railyard), sum(task.cpu_s for task in railyard)
    name, characters = f"{size:,} synthetic nodes with 8 rails", largest_result(run.tasks)
    yield Figure(f"Plan, diagnose and report, {name}", f"{seconds:.1f} s ({cpu_s:.1f} s of CPU)", "15 s", seconds <= 15)
    yield Figure("Its largest process", f"{run.peak_bytes / 1e6:.0f} MB", "1 GB", run.peak_bytes <= 1e9)
    yield Figure("Its largest task result", f"{characters:,} characters", "700,000", characters <= AWX_CHARACTERS)
