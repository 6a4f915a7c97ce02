"""The base of the classes that execute operations in the agent."""

from __future__ import annotations


class Probe:
    """A class with one method for each of its operations.

    The agent creates one instance and keeps it between rounds.
    """

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources
        """The probe program's source files, for starting further processes."""
