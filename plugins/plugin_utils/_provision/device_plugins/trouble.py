"""Why a node does not offer a resource, and what to do about it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..._common.text import join_names

_MAX_EVIDENCE = 4


@dataclass(frozen=True)
class Trouble:
    host: str
    cause: str
    fix: str
    evidence: str = ""
    """What is particular to this host. Hosts with the same cause and fix are shown together."""


def _printable(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def trouble_text(troubles: Iterable[Trouble], label: str) -> str:
    groups = defaultdict(list)
    for trouble in troubles:
        groups[trouble.cause, trouble.fix].append(trouble)
    lines = []
    for (cause, fix), group in groups.items():
        evidence = [f"{item.host}: {item.evidence}" for item in group if item.evidence][:_MAX_EVIDENCE]
        lines += [f"{label}  device plugins  {join_names([item.host for item in group])}", ""]
        lines += [*(f"  {_printable(line)}" for line in [cause, *evidence]), "", f"  Fix:  {_printable(fix)}", ""]
    return "\n".join(lines)


def messages(troubles: Iterable[Trouble]) -> dict[str, str]:
    """What each host fails with."""
    parts: dict[str, list[str]] = defaultdict(list)
    for trouble in troubles:
        parts[trouble.host] += [trouble.cause, trouble.evidence, "Fix:", trouble.fix]
    return {host: _printable(" ".join(texts)) for host, texts in parts.items()}
