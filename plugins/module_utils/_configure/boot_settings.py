"""The settings that a role stores on a node for its boot program: a header line, followed by JSON."""

from __future__ import annotations

import json
import os
from typing import TypeVar

from .._common.codec import decode, encode
from .._common.commands import read
from .change import Machine, ProvisionError

T = TypeVar("T")


def settings_path(role: str) -> str:
    return f"/etc/railyard/{role}.conf"


def settings_text(settings: object) -> str:
    return json.dumps(settings, default=encode, indent=2, sort_keys=True) + "\n"


def read_settings(machine: Machine, role: str, model: type[T]) -> T | None:
    """Return the role's stored settings, or None if there are none."""
    path = settings_path(role)
    if not os.path.exists(machine.root + path):
        return None
    return parse_stored_settings(path, read(machine.root + path), role, model)


def parse_stored_settings(path: str, text: str, role: str, model: type[T]) -> T:
    first, _newline, rest = text.partition("\n")
    if not first.startswith(f"# railyard {role}, format 1."):
        raise ProvisionError(
            f"{path} is not in format 1, the only one that this release reads. Use a later release, or delete the file."
        )
    try:
        return decode(model, json.loads(rest))
    except (ValueError, RecursionError) as error:
        raise ProvisionError(f"{path} is damaged ({error}). Delete it, and run the role {role} again.") from None
