"""Helpers that the report's renderers share."""

from __future__ import annotations

from collections import defaultdict

from .._common.ranges import fold_names
from .._common.text import join_names
from .counters import rank
from .model import Changes, CounterRise, NodeData

PATCH_BY_HAND = "Merge this into each of the job's pod templates:"
DISRUPTIVE = "It may interrupt jobs or connections."


def all_names(names: list[str]) -> str:
    """Return every name, as Slurm-style ranges if there are many."""
    return join_names(names) if len(names) <= 6 else fold_names(names).replace(",", ", ")


def group_drift(changes: Changes) -> dict[tuple[str, str, str], list[str]]:
    """Return the nodes by what changed, its old value and its new one, so an upgrade of 1,000 nodes is one entry."""
    nodes = defaultdict(list)
    for item in changes["drift"]:
        before, after = ("unset" if value is None else value for value in (item["before"], item["after"]))
        nodes[item["what"], before, after].append(item["node"])
    return nodes


def largest_rises(changes: Changes) -> list[CounterRise]:
    return sorted(changes["counters"], key=rank)


def untested_reason(node: NodeData) -> str:
    return f"Deferred: {node['deferred']}" if "deferred" in node else "A check could not run on it."
