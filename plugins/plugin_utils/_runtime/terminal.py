"""Print text that may come from a node, a file or the inventory, and so must not steer the terminal."""

from __future__ import annotations

from ansible.utils.display import Display

from .._report.wording import showable


def display(text: str) -> None:
    Display().display(showable(text))


def warn(text: str) -> None:
    Display().warning(showable(text))
