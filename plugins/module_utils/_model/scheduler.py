"""The messages between the controller and the host that talks to Slurm or Kubernetes."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from .._common.codec import stored_as
from .._common.frozen import frozen

SchedulerName = Literal["none", "slurm", "kubernetes"]

MARK = "railyard: "
"""The prefix of the drain reasons that Railyard sets."""


class SchedulerError(Exception):
    """The scheduler is unreachable or refused a request."""


@frozen
class Access:
    """Which scheduler to use, and how to reach it."""

    scheduler: SchedulerName
    directory: str = field(default="", metadata=stored_as("folder"))
    """The directory of its commands, if they are not on PATH."""
    kubeconfig: str = ""
    context: str = ""


@frozen
class SchedulerNode:
    """A node as the scheduler reports it."""

    name: str
    aliases: tuple[str, ...] = ()
    """Its host names and addresses."""
    out: bool = False
    """Whether it is out of service, for any reason."""
    ours: bool = False
    """Whether Railyard drained it, and nothing else keeps it out of service."""
    reason: str = ""


@frozen
class StateChange:
    """A request to drain a node with this reason, or to resume it if the reason is empty."""

    node: str
    reason: str = ""


@frozen
class SchedulerRequest:
    """A request to apply state changes or, if there are none, to list the nodes."""

    access: Access
    moves: tuple[StateChange, ...] = ()


@frozen
class SchedulerResponse:
    members: tuple[SchedulerNode, ...] = ()
    done: int = 0
    """The number of state changes that were applied."""
    error: str = ""
