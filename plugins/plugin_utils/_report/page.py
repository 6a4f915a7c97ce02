"""Render the report as one self-contained HTML page."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

import jinja2

from .._common.text import join_names, sanitize
from .._common.units import format_busbw, format_gbps, format_latency
from .._common.version import VERSION
from .._config.yaml_edit import block_lines
from .._validation.analysis.counters import describe_share
from .counters import ranked_rises
from .curve import curve, format_size
from .heat_map import SHARES, heat_maps
from .model import Report, blamed_codes, finding_kind, is_partial
from .switches import switch_rows
from .wording import DISRUPTIVE, PATCH_BY_HAND, all_names, group_drift, largest_rises, untested_reason

_TEMPLATES = Path(__file__).with_name("templates")
_KIND_ORDER = ("error", "warning", "waived")


def _format_time(text: str) -> str:
    return f"{text[:16].replace('T', ' ')} UTC" if text.endswith("+00:00") else text


def _format_cell(gbps: float) -> str:
    return f"{gbps:.0f}" if gbps >= 100 else f"{gbps:.3g}" if gbps >= 1 else f"{gbps:.3f}"


def _node_rows(report: Report) -> dict[tuple[str, str, str], list[str]]:
    """Group the nodes into rows by status, reason and the time of their last pass. Unfit nodes come first."""
    codes, rows = blamed_codes(report), defaultdict(list)
    for status in ("unfit", "untested", "fit"):
        for node in (node for node in report["nodes"] if node["status"] == status):
            reason = untested_reason(node) if status == "untested" else ", ".join(codes.get(node["name"], ()))
            rows[status, reason, node.get("last_proved_at") or ""].append(node["name"])
    return rows


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(all_names=all_names, join_names=join_names, kind=finding_kind, curve=curve)
    environment.filters.update(time=_format_time, size=format_size, latency=format_latency)
    environment.filters.update(figure=_format_cell, gbps=format_gbps, busbw=format_busbw)
    environment.globals.update(DISRUPTIVE=DISRUPTIVE, PATCH_BY_HAND=PATCH_BY_HAND, block_lines=block_lines)
    return environment.get_template("page.html")


def page(report: Report) -> str:
    script = (_TEMPLATES / "copy.js").read_text()
    changes = report.get("changes")
    acceptance = report.get("acceptance")
    adapters = [adapter for node in acceptance["hardware"] for adapter in node["adapters"]] if acceptance else []
    text = _template().render(
        report=report,
        version=VERSION,
        acceptance=acceptance,
        adapter_kinds=Counter((adapter["model"], adapter["part_number"]) for adapter in adapters),
        findings=sorted(report["findings"], key=lambda finding: _KIND_ORDER.index(finding_kind(finding))),
        kinds=Counter(map(finding_kind, report["findings"])),
        statuses=Counter(node["status"] for node in report["nodes"]),
        partial=is_partial(report),
        node_rows=_node_rows(report),
        drift=group_drift(changes) if changes else {},
        counters=largest_rises(changes) if changes else [],
        rises=ranked_rises(report),
        describe_share=describe_share,
        heat_maps=heat_maps(report),
        switch_rows=switch_rows(report),
        shares={level.name.lower(): round(100 * share) for level, share in SHARES.items()},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return sanitize(text) + "\n"
