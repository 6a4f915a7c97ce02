"""The report as one HTML page that needs no other file."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2

from .._common.text import join_names, sanitize
from .._common.units import format_busbw, format_gbps, format_latency
from .curve import byte_size, curve
from .heat_map import SHARES, Level, heat_maps
from .report import Report, is_blaming, is_partial
from .wording import all_names, codes_by_host, why_untested

_TEMPLATES = Path(__file__).with_name("templates")


def _moment(text: str) -> str:
    return f"{text[:16].replace('T', ' ')} UTC" if text.endswith("+00:00") else text


def _figure(gbps: float) -> str:
    return f"{gbps:.0f}" if gbps >= 100 else f"{gbps:.3g}" if gbps >= 1 else f"{gbps:.3f}"


def _drift(report: Report) -> dict[tuple[str, str, str], list[str]]:
    """An upgrade of a thousand nodes is one row."""
    nodes = defaultdict(list)
    for item in report.get("changes", {}).get("drift", ()):
        before, after = ("unset" if item[key] is None else item[key] for key in ("before", "after"))
        nodes[item["what"], before, after].append(item["node"])
    return nodes


def _counters(report: Report) -> list[dict[str, Any]]:
    return sorted(report.get("changes", {}).get("counters", ()), key=lambda item: -item["rise"])


def _node_rows(report: Report) -> dict[tuple[str, str, str], list[str]]:
    """Nodes with the same status, reason and last proof share a row. The unfit come first."""
    codes, rows = codes_by_host(list(filter(is_blaming, report["findings"]))), defaultdict(list)
    for status in ("unfit", "untested", "fit"):
        for node in (node for node in report["nodes"] if node["status"] == status):
            why = why_untested(node) if status == "untested" else ", ".join(codes.get(node["name"], ()))
            rows[status, why, node.get("last_proved_at") or ""].append(node["name"])
    return rows


def _kind(finding: dict[str, Any]) -> str:
    return "waived" if "waiver" in finding else str(finding["severity"])


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(all_names=all_names, listing=join_names, moment=_moment, kind=_kind, curve=curve)
    environment.filters.update(
        byte_size=byte_size, delay=format_latency, figure=_figure, rate=format_gbps, speed=format_busbw
    )
    return environment.get_template("page.html")


def page(report: Report) -> str:
    script = (_TEMPLATES / "copy.js").read_text()
    text = _template().render(
        report=report,
        findings=sorted(report["findings"], key=lambda finding: ("error", "warning", "waived").index(_kind(finding))),
        kinds=Counter(map(_kind, report["findings"])),
        statuses=Counter(node["status"] for node in report["nodes"]),
        partial=is_partial(report),
        node_rows=_node_rows(report),
        drift=_drift(report),
        counters=_counters(report),
        heat_maps=heat_maps(report),
        shares={level.name.lower(): round(100 * SHARES[level]) for level in Level if level in SHARES},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return sanitize(text) + "\n"
