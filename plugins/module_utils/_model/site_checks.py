"""The operations that run the site's own commands, and their results."""

from __future__ import annotations

import contextlib
import re
import shlex
from typing import Literal

from .._common.frozen import frozen
from .operation import Operation

# These are not marked as load, since a busy node still runs the commands that are not. Each command says which it is.
START_SITE_CHECKS = Operation("start_site_checks", mode="start")
COLLECT_SITE_CHECKS = Operation("collect_site_checks", mode="collect")

TROUBLE = re.compile(r"\b(fail(ed|ure|s)?|error|fatal|critical)\b", re.IGNORECASE)
"""Marks the lines of a command's output that are likely to say what is wrong."""

SiteOutcome = Literal["passed", "failed", "timed_out", "not_run", "deferred"]

_BEFORE_THE_PROGRAM = re.compile(r"\w+=.*|-.*|[\d.]+[smh]?|sudo|env|exec|nice|timeout|!", re.DOTALL)


@frozen
class SiteCheck:
    """An item of `fabric_site_checks`. It is saved with the run, so it omits the command, which may hold a secret."""

    name: str
    timeout_s: float
    is_load: bool


@frozen
class SiteResult:
    name: str
    outcome: SiteOutcome
    detail: str = ""
    """How the command ended, or why it has no result."""
    output: tuple[str, ...] = ()
    """Its last lines, after some earlier ones that match `TROUBLE`. They are redacted, and empty after a pass."""
    user: str = ""


def first_program(command: str) -> str:
    """Return the first program that a shell command names, or an empty string if that cannot be told."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    with contextlib.suppress(ValueError):
        return next((word for word in words if not _BEFORE_THE_PROGRAM.fullmatch(word)), "")
    return ""
