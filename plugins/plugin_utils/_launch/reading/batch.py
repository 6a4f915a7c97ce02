"""Where Slurm starts a command: by srun's options, or else by the #SBATCH lines."""

from __future__ import annotations

import itertools
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._common.errors import SettingsError
from ..words import known, quoted

_SHORT = {"-N": "nodes", "-n": "ntasks", "-w": "nodelist", "-r": "relative"}
_MOST_TASKS = 256


def options(words: Sequence[str]) -> dict[str, str]:
    found = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if word.startswith("--"):
            found[re.sub("^tasks", "ntasks", name[2:])] = value if equals else following
        elif word[:2] in _SHORT:
            found[_SHORT[word[:2]]] = word[2:] or following
    return found


def directives(text: str) -> dict[str, str] | None:
    """None if it is no batch script. Like sbatch, it reads no further than the first command."""
    head = itertools.takewhile(lambda line: line.lstrip()[:1] in ("", "#"), text.split("\n"))
    lines = [line for line in head if re.match(r"#SBATCH\s", line)]
    try:
        words = [word for line in lines for word in shlex.split(line.removeprefix("#SBATCH"), comments=True)]
    except ValueError:
        raise SettingsError("An #SBATCH line has a quote that is not closed.") from None
    return options(words) if lines else None


def _count(given: Mapping[str, str], name: str) -> int | None:
    if name not in given:
        return None
    if not (number := re.fullmatch(r"(?:\d+-)?([1-9]\d{0,6})", known(f"Slurm's --{name}", given[name]))):
        raise SettingsError(f"Slurm's --{name} cannot be {quoted(given[name])}.")
    return int(number[1])


class Layout(NamedTuple):
    """The nodes are the run's first, and `node` is this one's place among them."""

    node: int
    nodes: int
    per_node: int = 1

    def narrowed(self, given: Mapping[str, str]) -> Layout:
        tasks = _count(given, "ntasks")
        nodes = min(_count(given, "nodes") or self.nodes, tasks or self.nodes, self.nodes)
        per_node = _count(given, "ntasks-per-node") or (math.ceil(tasks / nodes) if tasks else self.per_node)
        if per_node > _MOST_TASKS:
            raise SettingsError(f"It starts more than {_MOST_TASKS} tasks on a node.")
        return Layout(self.node, nodes, per_node)

    def step(self, given: Mapping[str, str]) -> Layout:
        if given.keys() & {"nodelist", "relative"}:
            raise SettingsError("Its srun chooses nodes by name or place. Give each node's command itself.")
        return self.narrowed(given)

    def variables(self, task: int | None = 0) -> dict[str, str]:
        """With no task, those of the batch script, which runs on the first node only."""
        node = 0 if task is None else self.node
        numbers = {
            **dict.fromkeys(("NNODES", "JOB_NUM_NODES"), self.nodes),
            **dict.fromkeys(("NTASKS", "NPROCS"), self.nodes * self.per_node),
            "NTASKS_PER_NODE": self.per_node,
            "NODEID": node,
            "LOCALID": task or 0,
            "PROCID": node * self.per_node + (task or 0),
        }
        return {f"SLURM_{name}": str(number) for name, number in numbers.items()}
