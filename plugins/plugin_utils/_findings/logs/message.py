"""A message that a job may print, and the part that it plays in a failure."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Kind(enum.Enum):
    CAUSE = enum.auto()
    """It ends a job, and is not the result of another rank's failure."""
    SYMPTOM = enum.auto()
    """It ends a job, but any cause would give it too."""
    SLOWNESS = enum.auto()
    HINT = enum.auto()
    """It may slow a job, and healthy jobs on some hardware print it too."""
    ECHO = enum.auto()
    """It says only that another rank failed first."""
    UNRELATED = enum.auto()
    """A rank died of something that is no fault of the fabric or the launch."""
    END = enum.auto()
    """It says only that a process ended badly."""
    HARMLESS = enum.auto()
    CONTEXT = enum.auto()
    """It means something only beside other messages."""


@dataclass(frozen=True)
class Message:
    key: str
    """Text that every such line has. It is looked for first, which is far quicker than the pattern."""
    pattern: str
    kind: Kind
    meaning: str
    codes: tuple[str, ...] = ()
    """The likeliest first."""
