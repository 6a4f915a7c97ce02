"""What stood on a node before provisioning, where the changed file or setting cannot show that itself.

A record holds the values before and the values that a role set. One that someone has changed since is theirs.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from .._common.commands import entries
from .managed_files import Edit, edits_for, header, text_of

DIRECTORY = "/etc/railyard/before"


def reverted(before: Any, after: Any, now: Any) -> Any:
    """`now` without the change from `before` to `after`. Lists are taken item by item."""
    if now == after:
        return before
    if not isinstance(now, list):
        return now
    kept = [item for item in now if item in before or item not in after]
    return kept + [item for item in before if item not in after and item not in now]


class SavedState(NamedTuple):
    kind: str
    subject: str

    @property
    def path(self) -> str:
        return f"{DIRECTORY}/{self.kind}-{quote(self.subject, safe='')}"

    def values(self) -> dict[str, tuple[Any, Any]]:
        """By name, the value before and the one that was set."""
        if (text := text_of(self.path)) is None:
            return {}
        try:
            if text.startswith(header("remove")):
                stored = json.loads(text.partition("\n")[2])
                return {name: (value["before"], value["after"]) for name, value in stored.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise OSError(
            f"{self.path} is damaged, or from a later release of Railyard. It tells what provisioning replaced. "
            "Delete it to go on without that"
        )

    def without_railyard(self, now: dict[str, Any]) -> dict[str, Any]:
        known = self.values()
        return {name: reverted(*known[name], value) if name in known else value for name, value in now.items()}

    def keep(self, now: dict[str, Any], new: dict[str, Any]) -> list[Edit]:
        """To be made before `now` becomes `new`."""
        before = self.without_railyard(now)
        values = {**self.values(), **{name: (before[name], value) for name, value in new.items()}}
        stored = {name: {"before": old, "after": value} for name, (old, value) in values.items()}
        return edits_for({self.path: f"{header('remove')}{json.dumps(stored, indent=2)}\n"}, 0o600, shown=False)

    def forget(self) -> list[Edit]:
        return edits_for({self.path: None}, shown=False)


def records(kind: str) -> list[SavedState]:
    return [
        SavedState(kind, unquote(name[len(kind) + 1 :])) for name in entries(DIRECTORY) if name.startswith(f"{kind}-")
    ]
