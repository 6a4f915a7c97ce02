"""What passes between the controller and the host that talks to Slurm or Kubernetes."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.codec import stored_as

MARK = "railyard: "
"""How Railyard's reasons start."""


class SchedulerError(Exception):
    """The scheduler cannot be reached, or refuses."""


@dataclass(frozen=True)
class Access:
    scheduler: str
    directory: str = stored_as("folder", default="")
    """Where its programs are, if not on the path."""
    kubeconfig: str = ""
    context: str = ""


@dataclass(frozen=True)
class SchedulerNode:
    """A node as the scheduler has it."""

    name: str
    aliases: tuple[str, ...] = ()
    """Its host names and addresses."""
    out: bool = False
    """It gets no new work, for whatever cause."""
    ours: bool = False
    """Railyard took it out, and nothing else keeps it out."""
    reason: str = ""


@dataclass(frozen=True)
class StateChange:
    """Take a node out for this reason. Without a reason, put it back."""

    node: str
    reason: str = ""


@dataclass(frozen=True)
class SchedulerRequest:
    """Without moves, a request for the members."""

    access: Access
    moves: tuple[StateChange, ...] = ()


@dataclass(frozen=True)
class SchedulerResponse:
    members: tuple[SchedulerNode, ...] = ()
    done: int = 0
    """How many of the moves were made."""
    error: str = ""
