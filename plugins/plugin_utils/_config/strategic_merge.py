"""Apply a strategic merge patch to a pod template, as Kubernetes does, except that new items go last in a list."""

from __future__ import annotations

from typing import Any

from .._common.errors import SettingsError

_BY_NAME = ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "resourceClaims", "schedulingGates")
MERGE_KEYS = {
    **dict.fromkeys(_BY_NAME, "name"),
    "replicatedJobs": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
"""The key that identifies an item of each list that is merged. A patch replaces any other list."""


def patch_items(patch: Any, field: str) -> list[dict[str, Any]]:
    """Return the items that a patch has for a list that is merged."""
    key = MERGE_KEYS[field]
    if not isinstance(patch, list) or not all(isinstance(item, dict) and item.get(key) for item in patch):
        raise SettingsError(f"In the patch, {field} must be a list, and each of its items needs a {key}.")
    return patch


def _identity(item: Any, key: str) -> Any:
    value = item.get(key) if isinstance(item, dict) else None
    return value.rstrip("/") if key == "mountPath" and isinstance(value, str) else value


def _merge_list(original: Any, patch: Any, field: str) -> list[Any]:
    key, items = MERGE_KEYS[field], list(original) if isinstance(original, list) else []
    for change in patch_items(patch, field):
        # Of two variables with one name the last counts, so both are changed.
        same = [index for index, item in enumerate(items) if _identity(item, key) == _identity(change, key)]
        if change.get("$patch") == "delete":
            items = [item for index, item in enumerate(items) if index not in same]
        elif same:
            items = [merge(item, change) if index in same else item for index, item in enumerate(items)]
        else:
            items.append(merge({}, change))
    return items


def merge(original: Any, patch: dict[str, Any]) -> dict[str, Any]:
    """Return the patched mapping, and leave both arguments as they are."""
    result = dict(original) if isinstance(original, dict) else {}
    for field, value in patch.items():
        if field == "$retainKeys" and isinstance(value, list):
            result = {name: item for name, item in result.items() if name in value}
        elif field.startswith("$"):
            raise SettingsError(f"The patch has {field}. Only $retainKeys, and `$patch: delete` in a list, are known.")
        elif value is None:
            result.pop(field, None)
        elif isinstance(value, dict):
            result[field] = merge(result.get(field), value)
        elif field not in MERGE_KEYS or not isinstance(value, list):
            result[field] = value
        elif (items := _merge_list(result.get(field), value, field)) or result.get(field):
            result[field] = items
    return result
