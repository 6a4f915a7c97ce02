"""What the renderings of a report share."""

from __future__ import annotations

import re
from typing import Any

from .._diagnose.finding import listing
from .node_lists import folded

# What XML cannot hold, what UTF-8 cannot encode, and what would make a command look other than it is.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def showable(text: str) -> str:
    return _UNSHOWABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    """For a terminal, which text from nodes must not steer."""
    return showable(re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)).rstrip()


def all_names(names: list[str]) -> str:
    return listing(names) if len(names) <= 6 else folded(names).replace(",", ", ")


def codes_by_host(findings: list[dict[str, Any]]) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for finding in findings:
        for host in finding["hosts"]:
            codes.setdefault(host, []).append(finding["code"])
    return codes


def why_untested(node: dict[str, Any]) -> str:
    return f"Deferred: {node['deferred']}" if "deferred" in node else "A check did not reach it."
