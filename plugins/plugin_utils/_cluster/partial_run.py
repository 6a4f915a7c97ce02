"""The commands that follow a run on part of the cluster."""

from __future__ import annotations

from collections.abc import Sequence

from .._common.command import Command
from .._common.text import unique
from .._config.variables import DEFAULTS
from .commands import playbook_command
from .observations import Invocation
from .topology import Fabric


def update_names_command(invocation: Invocation) -> Command:
    """Return the command that gives all nodes each other's names, and job profiles that agree."""
    return playbook_command(invocation, invocation.site, "--tags", "hosts,env")


def validate_with_others_command(invocation: Invocation, fabrics: Sequence[Fabric], others: Sequence[str]) -> Command:
    """Return the command that validates the nodes of this run together with some that it left out."""
    # Nothing says which fabric a node that was left out is on.
    if any(fabric.name != DEFAULTS["fabric_name"] for fabric in fabrics):
        return playbook_command(invocation, invocation.validate)
    # Enough of the others to tell a bad new node from a bad old one, from both ends of the inventory.
    partners = unique(others[index * (len(others) - 1) // 2] for index in range(3))
    seen = (name for fabric in fabrics for name in fabric.nodes)
    return playbook_command(invocation, invocation.validate, hosts=[*seen, *partners])
