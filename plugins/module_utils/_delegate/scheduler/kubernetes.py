"""Read, cordon and uncordon Kubernetes' Nodes."""

from __future__ import annotations

import json
import os
from typing import Any

from ..._common.codec import decode, encode
from ..._model.scheduler import Access, SchedulerError, SchedulerNode, StateChange
from .program import output_of

ANNOTATION = "railyard.fabric/cordoned"
_MANAGER = "railyard"


def _kubectl(access: Access, *arguments: str) -> str:
    options = {"kubeconfig": os.path.expanduser(access.kubeconfig), "context": access.context}
    return output_of(access, "kubectl", *(f"--{name}={value}" for name, value in options.items() if value), *arguments)


def _parse_node(item: dict[str, Any]) -> SchedulerNode:
    metadata, status = item["metadata"], item.get("status", {})
    cordoned = bool(item.get("spec", {}).get("unschedulable"))
    ready = any((entry["type"], entry["status"]) == ("Ready", "True") for entry in status.get("conditions", ()))
    # The annotation survives if someone uncordons the node and cordons it again, but the field's manager changes.
    setters = {
        entry.get("manager", "")
        for entry in metadata.get("managedFields", ())
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    reason = metadata.get("annotations", {}).get(ANNOTATION, "") if cordoned and setters == {_MANAGER} else ""
    return SchedulerNode(
        name=metadata["name"],
        aliases=tuple(entry["address"] for entry in status.get("addresses", ())),
        out=cordoned or not ready,
        ours=bool(reason) and ready,
        reason=(reason or ("cordoned" if cordoned else "")) if ready else "NotReady",
    )


def list_nodes(access: Access) -> tuple[SchedulerNode, ...]:
    text = _kubectl(access, "get", "nodes", "--output=json", "--show-managed-fields")
    try:
        return tuple(decode(SchedulerNode, encode(_parse_node(item))) for item in json.loads(text)["items"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise SchedulerError(f"kubectl did not print a list of Nodes: {text[:200]!r}") from None


def set_state(access: Access, change: StateChange) -> None:
    patch = {
        "metadata": {"annotations": {ANNOTATION: change.reason or None}},
        "spec": {"unschedulable": True if change.reason else None},
    }
    _kubectl(
        access, "patch", "node", change.node, "--type=merge", f"--field-manager={_MANAGER}", "-p", json.dumps(patch)
    )
