"""Recover the command line that a fix must repeat."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import context

from ...module_utils._common.redaction import redact
from .._cluster.observations import Invocation

_PROJECT = Path(__file__).resolve().parents[3]
_REPEATABLE = re.compile(
    r"@.*|(fabric_(group|networks|name|transport|job_user|job_python)|ansible_user)=\S*"
    r"|fabric_job_context=srun|fabric_job_srun_options=(?!.*--export).*"
)
_ASSIGNMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


def _short_path(path: str | Path) -> str:
    """Return the path relative to the working directory if it is below it, or else unchanged."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def _options(sources: list[str]) -> Iterator[str]:
    for source in sources:
        yield from ("-i", _short_path(source) if os.path.isabs(source) else source)
    if user := context.CLIARGS.get("remote_user"):
        yield from ("-u", user)
    # Other extra variables may be passwords.
    for extra in context.CLIARGS.get("extra_vars") or ():
        for assignment in [extra] if extra.startswith("@") else _ASSIGNMENT.findall(extra):
            if _REPEATABLE.fullmatch(assignment) and redact(assignment) == assignment:
                yield from ("-e", assignment)


def invocation(task_vars: Mapping[str, Any]) -> Invocation:
    """Return how ansible-playbook was run, with only the options that are safe to print."""
    in_clone = (_PROJECT / "site.yml").exists()
    return Invocation(
        command=("ansible-playbook", *map(str, _options(list(task_vars.get("ansible_inventory_sources", ()))))),
        site=_short_path(_PROJECT / "site.yml") if in_clone else "railyard.fabric.site",
        validate=_short_path(_PROJECT / "playbooks/validate.yml") if in_clone else "railyard.fabric.validate",
        forks=int(task_vars.get("ansible_forks", 5)),
    )
