"""The operations that the controller can request of a node, and the reasons for which a node can drop out."""

from __future__ import annotations

from typing import Literal

from .._common.frozen import frozen

Mode = Literal["call", "start", "collect"]

ProblemKind = Literal[
    "connection", "python", "context", "container", "srun", "pod", "agent", "earlier", "unavailable", "busy"
]
"""What failed: the connection, the node's Python, the job's login, container, Slurm step or pod, the agent, or an
earlier task. A node that is `unavailable` from Slurm, or too `busy` for a pod, is not at fault."""

ProblemCause = Literal[
    "needs_root",
    "no_python",
    "no_srun",
    "slow_start",
    "launch_failed",
    "node_lost",
    "probe_ended",
    "not_admitted",
    "no_node",
    "not_scheduled",
    "not_pulled",
    "not_started",
]


@frozen
class Operation:
    """One kind of request. It is sent with each request, so that nodes need no table of operations."""

    name: str
    probe: str = ""
    """The class under `_probe` that has a method of this name, as `module.Class`. Empty for those that are built in."""
    mode: Mode = "call"
    """Slow work is started in one round and collected in the next, since Ansible serves only a few nodes at a time."""
    is_load: bool = False
    """Whether it would disturb a running job. A busy node refuses such operations."""


OBSERVE = Operation("observe")
READ_FIREWALL = Operation("read_firewall")
STOP = Operation("stop")
