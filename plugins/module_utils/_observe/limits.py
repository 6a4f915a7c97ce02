"""Processes' resource limits, by their names in limits.conf."""

from __future__ import annotations

import re
import resource

from .._common.commands import read
from .._model.snapshot import Limit

RESOURCES = {"memlock": resource.RLIMIT_MEMLOCK, "nofile": resource.RLIMIT_NOFILE}
_TITLES = {"memlock": "Max locked memory", "nofile": "Max open files"}


def own_limits() -> dict[str, Limit]:
    return {
        item: Limit(*(None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(resource_id)))
        for item, resource_id in RESOURCES.items()
    }


def limits_of(pid: int | str) -> dict[str, Limit]:
    """Return the limits of a process, omitting any that cannot be read."""
    text, value = read(f"/proc/{pid}/limits"), r" +([0-9]{1,20}|unlimited)\b"
    rows = {item: re.search(f"^{title}{value}{value}", text, re.MULTILINE) for item, title in _TITLES.items()}
    return {
        item: Limit(*(None if field == "unlimited" else int(field) for field in row.groups()))
        for item, row in rows.items()
        if row
    }
