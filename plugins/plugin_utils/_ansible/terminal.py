"""Give text to the user in the way that suits the stdout callback. Its control characters are replaced.

Most callbacks print prose, and the text is printed among it. For one that prints JSON, it goes into the task's result.
"""

from __future__ import annotations

from typing import Any

from ansible import constants
from ansible.plugins.loader import callback_loader
from ansible.utils.display import Display

from .._common.text import sanitize

SUMMARY_CALLBACK = "railyard.fabric.summary"

# Each task has a process of its own.
_unprinted: list[str] = []


class ReportText(str):
    """A report, which the summary callback holds back so that it comes last. Other callbacks see plain text."""


def _callback() -> Any:
    return callback_loader.get(constants.DEFAULT_STDOUT_CALLBACK, class_only=True)


def is_brief() -> bool:
    """Return whether the summary callback is keeping the output short."""
    return getattr(_callback(), "CALLBACK_NAME", "") == SUMMARY_CALLBACK and not Display().verbosity


def display(text: str, kind: type[str] = str) -> None:
    if "json" not in str(constants.DEFAULT_STDOUT_CALLBACK):
        Display().display(kind(sanitize(text)))
    else:
        _unprinted.extend(sanitize(text).strip("\n").split("\n"))


def display_report(text: str) -> None:
    display(text, ReportText)


def unprinted_output() -> dict[str, list[str]]:
    """Return the part of the task's result that holds the text that `display` could not print."""
    return {"output": _unprinted} if _unprinted else {}


def warn(text: str) -> None:
    Display().warning(sanitize(text))
