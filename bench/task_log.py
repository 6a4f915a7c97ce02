"""Read what the `task_log` callback recorded of a run."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from lab.host import PROJECT

_PLUGINS = PROJECT / "bench/plugins"


@dataclass
class Task:
    action: str
    seconds: float = 0
    cpu_s: float = 0
    """CPU time on the controller."""
    characters: dict[str, int] = field(default_factory=dict)
    """The size of each host's result, as JSON."""


def logging_to(path: Path) -> dict[str, str]:
    """Empty the log, and return the environment that makes ansible-playbook load the benchmark's plugins."""
    path.write_text("")
    return {
        "ANSIBLE_CALLBACK_PLUGINS": str(_PLUGINS / "callback"),
        "ANSIBLE_ACTION_PLUGINS": str(_PLUGINS / "action"),
        "PYTHONPATH": str(PROJECT),
        "RAILYARD_TASK_LOG": str(path),
    }


def read_tasks(path: Path) -> list[Task]:
    tasks: list[Task] = []
    for event in map(json.loads, path.read_text().splitlines()):
        if "action" in event:
            tasks.append(Task(event["action"]))
            start = event
        else:
            tasks[-1].characters[event["host"]] = event["characters"]
            tasks[-1].seconds = event["at_s"] - start["at_s"]
            tasks[-1].cpu_s = event["cpu_s"] - start["cpu_s"]
    return tasks


def most_per_host(tasks: list[Task]) -> int:
    """Return the largest number of tasks on one host, counting includes, skipped tasks and run_once tasks."""
    return max(Counter(host for task in tasks for host in task.characters).values())


def largest_result(tasks: list[Task]) -> int:
    return max(size for task in tasks for size in task.characters.values())
