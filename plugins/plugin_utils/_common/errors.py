"""The errors that end a task with a message, and no traceback."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class RailyardError(Exception):
    """The controller cannot do what was asked. The message names the cause."""


class SettingsError(RailyardError, ValueError):
    """A variable, argument or file that the user gave cannot be used."""


@contextlib.contextmanager
def on_host(host: str) -> Iterator[None]:
    """Add the host's name to any SettingsError that the block raises."""
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"On {host}: {error}") from None
