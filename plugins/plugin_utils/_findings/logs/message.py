"""A message that a job may print, and its role in a failure."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    CAUSE = enum.auto()
    """It ends a job, and is not the result of another rank's failure."""
    SYMPTOM = enum.auto()
    """It ends a job, but another rank's failure would produce it too."""
    SLOWNESS = enum.auto()
    HINT = enum.auto()
    """It may slow a job, and healthy jobs on some hardware print it too."""
    ECHO = enum.auto()
    """It says only that another rank failed first."""
    UNRELATED = enum.auto()
    """A rank died of something other than the fabric or the launch."""
    END = enum.auto()
    """It says only that a process failed."""
    HARMLESS = enum.auto()
    CONTEXT = enum.auto()
    """It has a meaning only together with other messages."""


@dataclass(frozen=True)
class Message:
    key: str
    """Literal text that every matching line contains. Searching for it first is much faster than the pattern."""
    kind: Kind
    meaning: str
    codes: tuple[str, ...] = ()
    """The findings that it may indicate, most likely first."""
    pattern: str = ""
    """The regular expression that a line must match, if containing the key is not enough."""
