"""Edit a node's /etc/hosts and host name, and disable the cloud-init steps that would undo that."""

from __future__ import annotations

import re
import socket
from functools import partial
from typing import Any, Sequence

from .._common.codec import decode
from .._common.hosts_file import PATH, REPLACED, NodeNames, edit, other_nodes
from .._common.packing import unpack
from .._observe.names import look_up
from .apply import error_context
from .change import Change, ChangeSet, ProvisionError
from .managed_files import Edit, edits_for, header, read_text
from .saved_state import SavedState

_FILE = "/etc/hostname"
_SAVED_NAME = SavedState("host", "name")
_CLOUD = "/etc/cloud/cloud.cfg"
_CLOUD_DROP_IN = "/etc/cloud/cloud.cfg.d/99-railyard.cfg"


def without_steps(cloud: str, keep_name: bool) -> str:
    """Return cloud.cfg with the steps that rewrite /etc/hosts, and with `keep_name` the host name, commented out."""
    steps = "update[-_]etc[-_]hosts" + ("|(?:set|update)[-_]hostname" if keep_name else "")
    return re.sub(rf"(?m)^(?=[ \t]*-[ \t]*(?:{steps})[ \t\r]*(?: #.*)?$)", REPLACED, cloud)


def with_steps(cloud: str) -> str:
    """Return cloud.cfg with those steps enabled again."""
    return re.sub(f"(?m)^{REPLACED}", "", cloud)


def _current_names() -> dict[str, Any]:
    return {"file": read_text(_FILE), "kernel": socket.gethostname()}


def _rename(names: dict[str, Any]) -> list[Change | Edit]:
    call = Change(f"set the host name to {names['kernel']}", partial(socket.sethostname, names["kernel"]))
    return [*edits_for({_FILE: names["file"]}), *([call] if names["kernel"] != socket.gethostname() else [])]


def set_name(name: str | None) -> list[Change | Edit]:
    """Return the changes that set the host name. Without a name the node keeps its own, and cloud-init may set it."""
    changes: list[Change | Edit] = []
    stored = re.findall(r"(?m)^\s*([^#\s]\S*)", read_text(_FILE) or "")[:1]
    if name and (name != socket.gethostname() or stored != [name]):
        names = {"file": f"{name}\n", "kernel": name}
        changes += _SAVED_NAME.save(_current_names(), names) + _rename(names)
    if (cloud := read_text(_CLOUD)) is not None:
        changes += edits_for({_CLOUD: without_steps(cloud, bool(name))})
        # cloud-init also sets the name early in boot, outside its steps.
        changes += edits_for({_CLOUD_DROP_IN: header("fabric_hosts") + "preserve_hostname: true\n"}) if name else []
    return changes


def _resolve(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    return {name: lookup.addresses for name, lookup in look_up(names).items()}


def plan_names(_module: Any, plan: str, hostname: str) -> ChangeSet:
    """Return the changes to /etc/hosts and to the host name. `plan` is packed, and the same for all nodes."""
    shared = unpack(plan)
    if (old := read_text(PATH)) is None:
        raise ProvisionError(f"{PATH} does not exist. Create it with a line for localhost.")
    with error_context(f"Cannot edit {PATH}:"):
        nodes = [decode(NodeNames, node) for node in shared["nodes"]]
        absent = {*shared["absent"], *(other_nodes(old, nodes) if shared["keep_others"] else ())}
        new = edit(old, nodes, absent, _resolve)
    return ChangeSet(([Edit(PATH, old, new)] if new != old else []) + set_name(hostname))


def restore_name() -> list[Change | Edit]:
    """Return the changes that restore the previous host name and cloud-init's steps."""
    cloud = read_text(_CLOUD)
    edits = edits_for({_CLOUD: cloud and with_steps(cloud)}) + _SAVED_NAME.forget()
    return _rename(_SAVED_NAME.without_railyard(_current_names())) + edits
