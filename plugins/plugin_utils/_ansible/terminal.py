"""Print text that may come from a node, a file or the inventory, with its control characters replaced."""

from __future__ import annotations

from ansible.utils.display import Display

from .._common.text import sanitize


def display(text: str) -> None:
    Display().display(sanitize(text))


def warn(text: str) -> None:
    Display().warning(sanitize(text))
