"""Save the values that provisioning replaces, where the changed file or setting cannot show them itself.

A saved state has each previous value and the value that a role set. Removal leaves a value that someone has changed
since.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from .._common.commands import entries
from .managed_files import Edit, edits_for, header, read_text

DIRECTORY = "/etc/railyard/before"


def reverted(before: Any, after: Any, now: Any) -> Any:
    """Return `now` with the change from `before` to `after` undone. Lists are compared item by item."""
    if now == after:
        return before
    if not isinstance(now, list):
        return now
    kept = [item for item in now if item in before or item not in after]
    return kept + [item for item in before if item not in after and item not in now]


class SavedState(NamedTuple):
    """The saved values of one subject, such as a link or a file."""

    kind: str
    subject: str

    @property
    def path(self) -> str:
        return f"{DIRECTORY}/{self.kind}-{quote(self.subject, safe='')}"

    def values(self) -> dict[str, tuple[Any, Any]]:
        """Return the previous value and the one that was set, by name."""
        if (text := read_text(self.path)) is None:
            return {}
        try:
            if text.startswith(header("remove")):
                stored = json.loads(text.partition("\n")[2])
                return {name: (value["before"], value["after"]) for name, value in stored.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise OSError(
            f"{self.path} is damaged, or from a later release of Railyard. It records what provisioning replaced. "
            "Delete it to continue without that record"
        )

    def without_railyard(self, now: dict[str, Any]) -> dict[str, Any]:
        """Return the current values with Railyard's changes undone."""
        known = self.values()
        return {name: reverted(*known[name], value) if name in known else value for name, value in now.items()}

    def save(self, now: dict[str, Any], new: dict[str, Any]) -> list[Edit]:
        """Return the edit that saves the previous values. Apply it before `now` is changed to `new`."""
        before = self.without_railyard(now)
        values = {**self.values(), **{name: (before[name], value) for name, value in new.items()}}
        stored = {name: {"before": old, "after": value} for name, (old, value) in values.items()}
        return edits_for({self.path: f"{header('remove')}{json.dumps(stored, indent=2)}\n"}, 0o600, show_diff=False)

    def forget(self) -> list[Edit]:
        """Return the edit that deletes the saved values."""
        return edits_for({self.path: None}, show_diff=False)


def saved_states(kind: str) -> list[SavedState]:
    prefix = f"{kind}-"
    return [SavedState(kind, unquote(name[len(prefix) :])) for name in entries(DIRECTORY) if name.startswith(prefix)]
