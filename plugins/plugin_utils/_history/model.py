"""What is remembered from run to run, and its form in history.json. Times are in UTC, and sort as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ...module_utils._common.codec import decode, encode
from ...module_utils._model.snapshot import Counters

FORMAT_VERSION = 1

_MARK = "railyard_history"
_REMEMBERED = timedelta(days=90)


class Damaged(ValueError):
    """The file is no history."""


class TooNew(ValueError):
    """A later release wrote it, and can still use it."""


@dataclass(frozen=True)
class Known:
    """A finding that is open on one node."""

    since: str
    seen_at: str
    summary: str
    is_error: bool
    checks: tuple[str, ...]
    """Those that must run on the node to rule it out."""
    rails: tuple[str, ...] = ()
    partners: tuple[str, ...] = ()
    """For a fault between nodes, some of the others."""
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
    findings: dict[str, Known] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    counters: Counters | None = None
    baselines: dict[str, Baseline] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    last_run: str | None
    nodes: dict[str, NodeHistory]


EMPTY = History(None, {})
UNKNOWN = NodeHistory()


def horizon(now: str) -> str:
    """A node or a finding that was last seen before this is forgotten."""
    return (datetime.fromisoformat(now) - _REMEMBERED).isoformat()


def dumps(history: History) -> bytes:
    return json.dumps({_MARK: FORMAT_VERSION, "history": history}, default=encode).encode() + b"\n"


def _times(history: History) -> Iterator[str]:
    yield from [] if history.last_run is None else [history.last_run]
    for node in history.nodes.values():
        yield from (node.seen_at, node.proved_at or node.seen_at)
        yield from (time for known in node.findings.values() for time in (known.since, known.seen_at))
        yield from (baseline.saved_at for baseline in node.baselines.values())


def loads(data: bytes) -> History:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not whole JSON: {error}") from None
    version = document.get(_MARK) if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TooNew(f"it has format {version}, and this release reads format {FORMAT_VERSION}")
    if version != FORMAT_VERSION:
        raise Damaged(f"it has no {_MARK} version")
    try:
        history: History = decode(History, document.get("history"))
        for time in set(_times(history)):
            if datetime.fromisoformat(time).utcoffset() != timedelta(0):
                raise ValueError(f"{time!r} is not in UTC")
    except ValueError as error:
        raise Damaged(str(error)) from None
    return history
