"""What the roles' plans have in common."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...module_utils._common.redaction import redact_value
from .._cluster.observations import Invocation
from .._cluster.topology import Fabric
from .._common.errors import SettingsError


@dataclass(frozen=True)
class Survey:
    """What a role's planner knows about the nodes of this run."""

    fabrics: list[Fabric]
    options: dict[str, dict[str, Any]]
    """Each host's values of the role's variables."""
    absent: tuple[str, ...]
    """Nodes that are down, or outside --limit or this batch."""
    check_mode: bool = False
    inventory: tuple[str, ...] = ()
    """Every host of the inventory, in whatever group."""
    invocation: Invocation = field(default_factory=Invocation)
    is_node_list: bool = False
    """The inventory is a hostfile, an allocation or a list of names. It may lack nodes and variables of the cluster."""

    @cached_property
    def is_partial(self) -> bool:
        """Whether the cluster has nodes that are not in this run."""
        known = [node.job.names.provisioned_nodes for fabric in self.fabrics for node in fabric.nodes.values()]
        return bool(self.absent) or (self.is_node_list and max(known, default=0) > len(known))


@dataclass
class RolePlan:
    """What a role should do, by host, and the part that all hosts share."""

    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Lines with commands to copy, which Ansible would wrap if they were warnings."""


def _redacted(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(key, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_redacted(name, item) for item in value]
    return redact_value(name, value) if isinstance(value, str) else value


def format_plan(role: str, host: str, values: dict[str, Any]) -> str:
    """Return a host's part of a plan as -vv shows it, with secrets redacted."""
    return f"Plan of {role} for {host}: {json.dumps(_redacted('', values), indent=2)}"


def require_plain_names(fabrics: list[Fabric]) -> None:
    """Fail if an interface or device has a name that udev rules, NCCL's lists or /etc/environment cannot quote.

    The kernel allows nearly any character.
    """
    for node in (node for fabric in fabrics for node in fabric.nodes.values()):
        names = [node.management.label] if node.management else []
        for attachment in node.rails.values():
            names += [attachment.interface.name, attachment.interface.vlan_parent or ""] if attachment.interface else []
            names += [attachment.address.label] if attachment.address else []
            names += [attachment.port.device] if attachment.port else []
        for name in names:
            if not re.fullmatch(r"(\w[\w.:@+-]*)?", name, re.ASCII):
                raise SettingsError(
                    f"{node.name} has an interface or RDMA device named {name!r}, which its configuration files "
                    "cannot hold. Give it a name of letters, digits, dots, hyphens and underscores."
                )


def require_known_rails(fabric: Fabric, check_mode: bool = False) -> None:
    """Fail unless the fabric's rails are certain and in use.

    In check mode, the addresses that fabric_links would have assigned do not exist yet.
    """
    if fabric.rail_ambiguity:
        raise SettingsError(f"The rails of {fabric.name} are ambiguous: {fabric.rail_ambiguity}.")
    if fabric.discovery and fabric.discovery.doubt:
        raise SettingsError(
            f"Provisioning does not act on a guess, and {fabric.discovery.doubt}. If this is right, put it in the "
            f"inventory, or in a file for -e @FILE:  fabric_networks: {json.dumps(fabric.discovery.as_variable())}"
        )
    for rail in fabric.rails:
        attachments = [node.rails[rail.name] for node in fabric.nodes.values()]
        planned = check_mode and any(attachment.interface for attachment in attachments)
        if rail.cidrs and attachments and not planned and not any(attachment.address for attachment in attachments):
            raise SettingsError(
                f"No node in this run has an address in {', '.join(rail.cidrs)} ({rail.name}). "
                "Correct fabric_networks, or give the nodes their addresses first."
            )
