"""What the renderings of a report share."""

from __future__ import annotations

from typing import Any

from .._common.text import join_names
from .node_lists import folded


def all_names(names: list[str]) -> str:
    return join_names(names) if len(names) <= 6 else folded(names).replace(",", ", ")


def codes_by_host(findings: list[dict[str, Any]]) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for finding in findings:
        for host in finding["hosts"]:
            codes.setdefault(host, []).append(finding["code"])
    return codes


def why_untested(node: dict[str, Any]) -> str:
    return f"Deferred: {node['deferred']}" if "deferred" in node else "A check did not reach it."
