"""A node's host name, and the steps of cloud-init that would undo it or /etc/hosts."""

from __future__ import annotations

import re
import socket
from functools import partial
from typing import Any

from .._common.codec import decode
from .._common.hosts_file import PATH, REPLACED, NodeNames, edit
from .._common.packing import unpack
from .._observe.names import look_up
from .apply import as_changes, error_context
from .change import Change, ChangeSet, ProvisionError
from .managed_files import Edit, edits_for, header, text_of
from .saved_state import SavedState

_FILE = "/etc/hostname"
_RECORD = SavedState("host", "name")
_CLOUD = "/etc/cloud/cloud.cfg"
_CLOUD_DROP_IN = "/etc/cloud/cloud.cfg.d/99-railyard.cfg"


def without_steps(cloud: str, keep_name: bool) -> str:
    steps = "update[-_]etc[-_]hosts" + ("|(?:set|update)[-_]hostname" if keep_name else "")
    return re.sub(rf"(?m)^(?=[ \t]*-[ \t]*(?:{steps})[ \t\r]*(?: #.*)?$)", REPLACED, cloud)


def with_steps(cloud: str) -> str:
    return re.sub(f"(?m)^{REPLACED}", "", cloud)


def _now() -> dict[str, Any]:
    return {"file": text_of(_FILE), "kernel": socket.gethostname()}


def _rename(module: Any, names: dict[str, Any]) -> list[Change]:
    call = Change(f"set the host name to {names['kernel']}", partial(socket.sethostname, names["kernel"]))
    changes = as_changes(module, edits_for({_FILE: names["file"]}))
    return changes if names["kernel"] == socket.gethostname() else [*changes, call]


def set_name(module: Any, name: str | None) -> list[Change]:
    """With None the node keeps its name, and cloud-init may still set it."""
    changes = []
    stored = re.findall(r"(?m)^\s*([^#\s]\S*)", text_of(_FILE) or "")[:1]
    if name and (name != socket.gethostname() or stored != [name]):
        names = {"file": f"{name}\n", "kernel": name}
        changes += as_changes(module, _RECORD.keep(_now(), names)) + _rename(module, names)
    if (cloud := text_of(_CLOUD)) is not None:
        changes += as_changes(module, edits_for({_CLOUD: without_steps(cloud, bool(name))}))
        # cloud-init also sets the name early in boot, outside its steps.
        early = edits_for({_CLOUD_DROP_IN: header("fabric_hosts") + "preserve_hostname: true\n"})
        changes += as_changes(module, early if name else [])
    return changes


def plan_names(module: Any, plan: str, hostname: str) -> ChangeSet:
    """Return the changes to /etc/hosts and to the host name. `plan` is packed, and the same for all nodes."""
    shared = unpack(plan)
    if (old := text_of(PATH)) is None:
        raise ProvisionError(f"{PATH} does not exist. Create it with a line for localhost.")
    with error_context(f"Cannot edit {PATH}:"):
        new = edit(
            old,
            [decode(NodeNames, node) for node in shared["nodes"]],
            set(shared["absent"]),
            lambda names: {name: lookup.addresses for name, lookup in look_up(names).items()},
        )
    return ChangeSet(as_changes(module, [Edit(PATH, old, new)] if new != old else []) + set_name(module, hostname))


def restore_name(module: Any) -> list[Change]:
    cloud = text_of(_CLOUD)
    edits = edits_for({_CLOUD: cloud and with_steps(cloud)}) + _RECORD.forget()
    return _rename(module, _RECORD.without_railyard(_now())) + as_changes(module, edits)
