"""Detect misspelt Railyard variables, which Ansible would silently ignore."""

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
_TYPO_SIMILARITY = 0.88


@functools.cache
def read_roles(file: str) -> dict[str, dict[str, Any]]:
    """Return the content of a YAML file in each role that has it, by role name."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return {path.parts[-3]: yaml.load(path.read_bytes(), loader) or {} for path in sorted(_ROLES.glob(f"*/{file}"))}


def role_defaults() -> dict[str, dict[str, Any]]:
    """Return each role's default variables, by role name."""
    return read_roles("defaults/main.yml")


@functools.cache
def _known_variables() -> dict[str, Any]:
    roles = {name: default for defaults in role_defaults().values() for name, default in defaults.items()}
    return dict.fromkeys([*DEFAULTS, *INPUTS]) | roles


@functools.cache
def _closest_variable(name: str) -> tuple[str, bool] | None:
    """Return the variable that was probably meant, and whether the name is a typo and not a shorter or longer form."""
    normalized = name.lower().replace("-", "_")
    has_role_prefix = normalized.startswith(tuple(f"{role}_" for role in role_defaults()))
    looks_like_ours = has_role_prefix or difflib.get_close_matches(normalized[:6], ["fabric"], 1, 0.8)
    if name in _known_variables() or name[:1] == "_" or not looks_like_ours:
        return None
    if close := difflib.get_close_matches(normalized, _known_variables(), 1, _TYPO_SIMILARITY):
        return close[0], True
    parts = set(normalized.split("_"))
    longer = [known for known in _known_variables() if len(parts) > 1 and parts < set(known.split("_"))]
    if longer:
        return min(longer, key=len), False
    shorter = [known for known in _known_variables() if normalized.startswith(known)]
    return (max(shorter, key=len), False) if shorter else None


def _is_set(name: str, variables: Mapping[str, Any]) -> bool:
    """Return whether the variable differs from its default. Inside a play, every role variable is defined."""
    return name in variables and variables[name] != _known_variables()[name]


def check_spelling(variables: Mapping[str, Any], removing: bool = False) -> list[str]:
    """Reject a typo of an unset variable. Return warnings for other similar names, which may be the site's own."""
    warnings = []
    for name in map(str, variables):
        if not (match := _closest_variable(name)):
            continue
        intended, is_typo = match
        # Many sites have `remove_*` variables of their own.
        if removing or intended not in role_defaults()["remove"]:
            message = f"{name} is not a Railyard variable. Did you mean {intended}?"
            if is_typo and not _is_set(intended, variables):
                raise SettingsError(message)
            warnings.append(message)
    return warnings
