"""Summarise a report for an AWX workflow. The values become extra variables, so none is text from a node."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from .model import FindingData, Report, blamed_codes, finding_kind, is_partial

HistoryStatus = Literal["off", "ok", "trouble"]

_MAX_FINDINGS = 40
_MAX_HOSTS = 8


def _finding(finding: FindingData) -> dict[str, object]:
    return {
        "code": finding["code"],
        "severity": finding["severity"],
        "hosts": finding["hosts"][:_MAX_HOSTS],
        "host_count": len(finding["hosts"]),
        "waived": "waiver" in finding,
        "state": finding["history"]["state"] if "history" in finding else None,
    }


def _only_to_patch(report: Report) -> list[str]:
    """Return the blamed hosts on which each finding at fault is fixed by patching the job's manifest."""
    others = [item for item in report["findings"] if not (item["fix"] and all("patch" in step for step in item["fix"]))]
    blamed, at_fault = blamed_codes(report), blamed_codes({**report, "findings": others})
    return [node["name"] for node in report["nodes"] if node["name"] in blamed and node["name"] not in at_fault]


def summarise(report: Report, history: HistoryStatus = "off") -> dict[str, object]:
    """Return the summary. Only its lists of hosts grow with the cluster."""
    findings, nodes = report["findings"], Counter(node["status"] for node in report["nodes"])
    kinds = Counter(map(finding_kind, findings))
    blamed = blamed_codes(report)
    changes = report.get("changes")
    return {
        "schema_version": 1,
        "verdict": report["verdict"],
        "strict": report.get("strict", False),
        "acceptance": "acceptance" in report,
        "partial": is_partial(report),
        "history": history,
        "blamed_hosts": [node["name"] for node in report["nodes"] if node["name"] in blamed],
        **({"patch_only_hosts": hosts} if (hosts := _only_to_patch(report)) else {}),
        "counts": {
            "nodes": len(report["nodes"]),
            **{status: nodes[status] for status in ("fit", "unfit", "untested")},
            "deferred": sum("deferred" in node for node in report["nodes"]),
            "left_out": len(report["left_out"]) + report.get("nodes_missing", 0),
            "errors": kinds["error"],
            "warnings": kinds["warning"],
            "waived": kinds["waived"],
            "new": sum(finding["history"]["state"] == "new" for finding in findings if "history" in finding),
            "resolved": len(changes["resolved"]) if changes else 0,
            "drift": len(changes["drift"]) if changes else 0,
        },
        "checks": {check["name"]: check["status"] for check in report["checks"]},
        "findings": [_finding(finding) for finding in findings[:_MAX_FINDINGS]],
    }
