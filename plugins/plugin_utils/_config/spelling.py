"""Variables' names that are nearly Railyard's. Ansible would pass over them in silence."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from .._common.errors import SettingsError
from .variables import DEFAULTS, INPUTS

_ROLES = Path(__file__).resolve().parents[3] / "roles"
_NEAR = 0.88


@functools.cache
def role_defaults() -> dict[str, dict[str, Any]]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    paths = sorted(_ROLES.glob("*/defaults/main.yml"))
    return {path.parts[-3]: yaml.load(path.read_bytes(), loader) or {} for path in paths}


@functools.cache
def _known() -> dict[str, Any]:
    roles = {name: default for own in role_defaults().values() for name, default in own.items()}
    return dict.fromkeys([*DEFAULTS, *INPUTS]) | roles


@functools.cache
def _meant(name: str) -> tuple[str, bool] | None:
    """The variable, and whether the name is a slip of the fingers and not just a part of it or more than it."""
    word = name.lower().replace("-", "_")
    of_a_role = word.startswith(tuple(f"{role}_" for role in role_defaults()))
    if (
        name in _known()
        or name[:1] == "_"
        or not (of_a_role or difflib.get_close_matches(word[:6], ["fabric"], 1, 0.8))
    ):
        return None
    if close := difflib.get_close_matches(word, _known(), 1, _NEAR):
        return close[0], True
    parts = set(word.split("_"))
    longer = [known for known in _known() if len(parts) > 1 and parts < set(known.split("_"))]
    if longer:
        return min(longer, key=len), False
    shorter = [known for known in _known() if word.startswith(known)]
    return (max(shorter, key=len), False) if shorter else None


def _is_set(name: str, variables: Mapping[str, Any]) -> bool:
    """Inside a play, a role's variables all have at least their defaults."""
    return name in variables and variables[name] != _known()[name]


def check_spelling(variables: Mapping[str, Any], removing: bool = False) -> list[str]:
    """Refuse a near miss of a variable that is unset. Other likenesses may be the site's own, and give warnings."""
    warnings = []
    for name in map(str, variables):
        # Sites have many a `remove_*` of their own.
        if (meant := _meant(name)) and (removing or meant[0] not in role_defaults()["remove"]):
            message = f"{name} is not a Railyard variable. Did you mean {meant[0]}?"
            if meant[1] and not _is_set(meant[0], variables):
                raise SettingsError(message)
            warnings.append(message)
    return warnings
