"""Generate docs/variables.md from variables.md.in and the collection's tables of variables."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Template
from typing import Any

from ansible_collections.railyard.fabric.plugins.plugin_utils._config import rails, variables


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _default(variable: variables.Variable) -> str:
    if variable.unset or variable.default is None:
        return variable.unset
    return f"`{variable.default if isinstance(variable.default, str) else json.dumps(variable.default)}`"


def _variables(table: Mapping[str, variables.Variable]) -> str:
    rows = ((f"`{name}`", _default(variable), variable.meaning) for name, variable in table.items())
    return _table(("Variable", "Default", "Meaning"), rows)


def variables_page(roles: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Yield the page's text. `roles` maps each role to its argument spec."""
    role_rows = (
        (f"[{role}](../roles/{role}/README.md)", ", ".join(f"`{name}`" for name in spec["options"]))
        for role, spec in roles.items()
    )
    text = Template(Path(__file__).with_name("variables.md.in").read_text()).substitute(
        settings=_variables(variables.SETTINGS | variables.INPUTS),
        rails=_table(("Key", "Meaning"), ((f"`{key}`", meaning) for key, meaning in rails.KEYS.items())),
        scheduler=_variables(variables.SCHEDULER),
        roles=_table(("Role", "Variables"), role_rows),
    )
    yield text.strip()
