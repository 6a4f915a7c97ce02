"""The drain or cordon reason that Railyard sets on a node. It is all that a later run knows of why the node is out."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._model.drain_reason import PATTERN, format_reason
from .reference import Reference


@dataclass(frozen=True)
class Reason:
    codes: tuple[str, ...]
    summary: str
    checks: frozenset[str]
    """The checks that must pass before the node returns, and the networks or devices that they must cover."""
    peers: Reference | None = None
    """What the healthy nodes were like. Release 0.1.0 did not record this, and reads it as part of the summary."""

    def __str__(self) -> str:
        peers = f"{self.peers.configuration} {self.peers.mbps}" if self.peers else ""
        return format_reason(self.codes, self.summary, self.checks, peers)


def parse_reason(text: str) -> Reason | None:
    """Parse a reason, or return None if it is not Railyard's in this format."""
    if not (match := PATTERN.fullmatch(text)):
        return None
    peers = Reference(match[3], int(match[4])) if match[3] else None
    return Reason(tuple(match[1].split(",")), match[2], frozenset(match[5].split(",")), peers)
