"""The state that is kept between runs, and its format in history.json. Times are in UTC, and sort as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ...module_utils._common.codec import decode, encode
from ...module_utils._model.snapshot import Counters

FORMAT_VERSION = 1

_VERSION_KEY = "railyard_history"


class DamagedHistoryError(ValueError):
    """The file is not a valid history."""


class NewerFormatError(ValueError):
    """A later release wrote the file, and can still use it."""


@dataclass(frozen=True)
class OpenFinding:
    """A finding that is open on one node."""

    since: str
    seen_at: str
    summary: str
    is_error: bool
    checks: tuple[str, ...]
    """The checks that must run on the node to rule it out."""
    rails: tuple[str, ...] = ()
    partners: tuple[str, ...] = ()
    """For a fault between nodes, some of the other nodes."""
    needs_full_depth: bool = False


@dataclass(frozen=True)
class Baseline:
    gbps: float
    saved_at: str


@dataclass(frozen=True)
class NodeHistory:
    seen_at: str = ""
    fabric: str = ""
    proved_at: str = ""
    findings: dict[str, OpenFinding] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    counters: Counters | None = None
    baselines: dict[str, Baseline] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    last_run: str | None
    nodes: dict[str, NodeHistory]


EMPTY = History(None, {})
NEW_NODE = NodeHistory()


def dumps(history: History) -> bytes:
    return json.dumps({_VERSION_KEY: FORMAT_VERSION, "history": history}, default=encode).encode() + b"\n"


def _times(history: History) -> Iterator[str]:
    yield from [] if history.last_run is None else [history.last_run]
    for node in history.nodes.values():
        yield from (node.seen_at, node.proved_at or node.seen_at)
        yield from (time for finding in node.findings.values() for time in (finding.since, finding.seen_at))
        yield from (baseline.saved_at for baseline in node.baselines.values())


def loads(data: bytes) -> History:
    """Parse history.json. Raise `DamagedHistoryError` or `NewerFormatError` if it cannot be used."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DamagedHistoryError(f"it is not valid JSON: {error}") from None
    version = document.get(_VERSION_KEY) if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise NewerFormatError(f"it has format {version}, and this release reads format {FORMAT_VERSION}")
    if version != FORMAT_VERSION:
        raise DamagedHistoryError(f"it has no {_VERSION_KEY} version")
    try:
        history: History = decode(History, document.get("history"))
        for time in set(_times(history)):
            if datetime.fromisoformat(time).utcoffset() != timedelta(0):
                raise ValueError(f"{time!r} is not in UTC")
    except ValueError as error:
        raise DamagedHistoryError(str(error)) from None
    return history
