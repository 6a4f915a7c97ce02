"""Read, drain and resume Slurm's nodes."""

from __future__ import annotations

from ..._model.scheduler import MARK, Access, SchedulerNode, StateChange
from .program import output_of

_FORMAT = "--Format=NodeList:|,NodeHost:|,NodeAddr:|,StateComplete:|,Reason:"
_OUT = ("down", "drain", "error", "fail", "future", "inval", "maint", "not_responding", "reboot", "unknown")


def parse_node(name: str, hostname: str, address: str, state: str, reason: str) -> SchedulerNode:
    """Parse the fields of one line of sinfo's output."""
    causes = [flag for flag in state.lower().split("+") if flag.startswith(_OUT)]
    ours = causes == ["drain"] and reason.startswith(MARK)
    return SchedulerNode(
        name, (hostname, address), bool(causes), ours, "+".join(causes) if reason == "none" else reason
    )


def list_nodes(access: Access, *options: str) -> tuple[SchedulerNode, ...]:
    lines = output_of(access, "sinfo", "--all", "--Node", "--noheader", _FORMAT, *options).split("\n")
    rows = ([field.strip() for field in line.split("|", 4)] for line in lines)
    # A node has a line in each of its partitions, and a reason may have several lines.
    return tuple({row[0]: parse_node(*row) for row in rows if len(row) == 5}.values())


def set_state(access: Access, change: StateChange) -> None:
    # Unlike RESUME, UNDRAIN does not bring back a node that has gone down meanwhile.
    settings = ("State=DRAIN", f"Reason={change.reason}") if change.reason else ("State=UNDRAIN",)
    output_of(access, "scontrol", "update", f"NodeName={change.node}", *settings)
