"""What the node's network managers have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from .link import Link


class Configuration(ABC):
    """One link's stored configuration. Making one only reads."""

    diffs: list[dict[str, str]]
    """Empty if it is as wanted."""
    takes_over: bool
    """From now on the interface has only what the link says."""

    def __init__(self, link: Link) -> None:
        self.link = link

    @abstractmethod
    def why_not_activate(self) -> str | None:
        """What else the manager would disturb if it were asked to apply this now."""

    @abstractmethod
    def write(self, module: Any) -> None: ...

    @abstractmethod
    def undo(self, module: Any) -> None: ...

    @abstractmethod
    def activate(self, afresh: bool) -> None:
        """Have the manager apply it to this interface and no other: gently, or by setting the interface up afresh."""
