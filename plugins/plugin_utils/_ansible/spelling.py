"""Look for misspelt variables in extra vars, the inventory and the play."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._common.errors import on_host
from .._config.spelling import check_spelling
from .terminal import warn


def check_variable_names(
    task: Any, task_vars: Mapping[str, Any], hosts: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """Reject or warn of misspelt variables.

    Extra vars are checked on their own, because the variable that one was meant to override is often in the inventory.
    """
    removing = "__railyard_removes" in task_vars
    warnings = check_spelling(task.get_variable_manager().extra_vars, removing)
    for host, variables in (hosts or {}).items():
        with on_host(host):
            warnings += check_spelling(variables, removing)
    for warning in dict.fromkeys([*warnings, *check_spelling(task_vars, removing)]):
        warn(warning)
