"""Prepare names and untrusted text for messages, and deduplicate or group the items that they list."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from ...module_utils._common.redaction import redact

K = TypeVar("K")
T = TypeVar("T")

# Characters that XML cannot hold, that UTF-8 cannot encode, or that could disguise a command.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def unique(items: Iterable[T]) -> tuple[T, ...]:
    """Return the items without duplicates, in their order."""
    return tuple(dict.fromkeys(items))


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    """Return the values of each key, in their order. Looking up any other key adds it, with an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def join_names(names: Sequence[str], most: int = 6) -> str:
    """Join names as `a, b and c`. A list longer than `most` ends in `and N more`."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def sanitize(text: str) -> str:
    """Replace control characters, so that text from a node cannot control a terminal or break a file format."""
    return _UNSAFE.sub("\ufffd", text)


def one_line(text: str) -> str:
    """Sanitize text, and put it on one line."""
    return sanitize(re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)).rstrip()


def safe_repr(value: Any) -> str:
    """Quote a value for a message: short, on one line, and with secrets redacted."""
    text = redact(repr(value)[:4096])
    return text if len(text) <= 100 else f"{text[:100]}..."
