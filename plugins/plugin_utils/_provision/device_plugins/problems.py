"""Why a node does not offer a resource, and how to fix that."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..._common.text import grouped, join_names

_MAX_EVIDENCE = 4


@dataclass(frozen=True)
class NodeProblem:
    host: str
    cause: str
    fix: str
    evidence: str = ""
    """Details of this host. Hosts with the same cause and fix are shown together."""


def _printable(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def format_problems(problems: Iterable[NodeProblem], label: str) -> str:
    groups = grouped(((problem.cause, problem.fix), problem) for problem in problems)
    lines = []
    for (cause, fix), group in groups.items():
        evidence = [f"{item.host}: {item.evidence}" for item in group if item.evidence][:_MAX_EVIDENCE]
        lines += [f"{label}  device plugins  {join_names([item.host for item in group])}", ""]
        lines += [*(f"  {_printable(line)}" for line in [cause, *evidence]), "", f"  Fix:  {_printable(fix)}", ""]
    return "\n".join(lines)


def failure_messages(problems: Iterable[NodeProblem]) -> dict[str, str]:
    """Return each host's failure message."""
    parts: dict[str, list[str]] = defaultdict(list)
    for problem in problems:
        parts[problem.host] += [problem.cause, problem.evidence, "Fix:", problem.fix]
    return {host: _printable(" ".join(texts)) for host, texts in parts.items()}
