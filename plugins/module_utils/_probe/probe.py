"""The base of the classes that execute operations in the agent."""

from __future__ import annotations


class Probe:
    """Has a method for each operation that names it. The agent makes one instance, and keeps it between rounds."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources
        """The probe program's source files, for starting further processes."""
