"""The errors that end a task with a message, and no traceback."""

from __future__ import annotations


class RailyardError(Exception):
    """The controller cannot do what was asked. The message names the cause."""


class SettingsError(RailyardError, ValueError):
    """A variable, argument or file that the user gave cannot be used."""
