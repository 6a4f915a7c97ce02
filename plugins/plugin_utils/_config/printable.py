"""Choose which of a run's variables a printed command may repeat. Reports are passed around, so it has no secret."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...module_utils._common.redaction import redact, redact_value
from .._common.text import unique
from .variables import DEFAULTS

ExtraVars = str | Mapping[str, Any]
"""One `-e` option: `@file`, or the variables that it gives."""

_PROJECT = Path(__file__).resolve().parents[3]
CONNECTION = ("ansible_user", "ansible_python_interpreter")
# Any part of these may be a secret, whatever its name.
_FREE_TEXT = ("fabric_job_env", "fabric_job_container", "fabric_site_checks", "fabric_nccl_tests")
_ONLY_ONCE = ("fabric_history_new_baseline",)
_MAX_LENGTH = 400


class Repeated(NamedTuple):
    options: tuple[str, ...]
    withheld: tuple[str, ...]
    """The variables that affect the run, but that the options lack."""


def short_path(path: str | Path) -> str:
    """Return the path relative to the working directory if it is below it, or else unchanged."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def playbook(name: str) -> str:
    """Return what ansible-playbook takes for one of Railyard's playbooks: its path in a clone, or its full name."""
    if not (_PROJECT / "site.yml").exists():
        return f"railyard.fabric.{name}"
    return short_path(_PROJECT / ("site.yml" if name == "site" else f"playbooks/{name}.yml"))


def assignment(name: str, value: Any) -> str:
    """Return the argument of `-e` that both front ends read as this value."""
    if isinstance(value, str) and value.isprintable() and not re.search(r"""["'\\{]""", value):
        return f'{name}="{value}"' if " " in value else f"{name}={value}"
    return json.dumps({name: value}, ensure_ascii=False, default=str)


def _is_printable(name: str, value: Any, text: str) -> bool:
    if name == "fabric_job_pod" and value and (not isinstance(value, str) or re.search(r"\n|: |\{", value)):
        # This is a manifest, and not the path of one.
        return False
    is_plain = len(text) <= _MAX_LENGTH and not re.search(r"\{[{%]|--export", text)
    return name not in _FREE_TEXT and is_plain and redact(text) == text


def repeat_variables(given: Iterable[ExtraVars]) -> Repeated:
    """Return the `-e` options that repeat Railyard's settings. Other variables may be passwords."""
    options: list[str] = []
    withheld: list[str] = []
    for extra in given:
        if isinstance(extra, str):
            options += ["-e", extra]
            continue
        for name, value in extra.items():
            if (name in (*DEFAULTS, *CONNECTION) and name not in _ONLY_ONCE) or name.startswith("validate_"):
                if _is_printable(name, value, text := assignment(name, value)):
                    options += ["-e", text]
                else:
                    withheld.append(name)
    return Repeated(tuple(options), unique(withheld))


def secret_placeholder(_name: str) -> str:
    """Return what stands for a secret in a repeated launch. A preflight does not need the value."""
    return "HIDDEN"


def _without_secrets(name: str, launch: Any) -> Any:
    if isinstance(launch, Mapping):
        return {key: _without_secrets(str(key), item) for key, item in launch.items()}
    if isinstance(launch, list):
        return [_without_secrets("", item) for item in launch]
    return redact_value(name, launch, secret_placeholder) if isinstance(launch, str) else launch


def repeat_launch(given: Iterable[ExtraVars]) -> tuple[str, ...]:
    """Return the option that repeats `fabric_launch`, without its secrets, unless a file has it."""
    return tuple(
        word
        for extra in given
        if not isinstance(extra, str) and "fabric_launch" in extra
        for word in ("-e", assignment("fabric_launch", _without_secrets("", extra["fabric_launch"])))
    )
