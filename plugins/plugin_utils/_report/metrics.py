"""The report in Prometheus's text format, for node_exporter's textfile collector."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from .._common.text import sanitize
from .report import Report

_Sample = tuple[dict[str, str], float]

_VERDICTS = ("pass", "fail", "incomplete")
_NODE_STATUSES = ("fit", "unfit", "untested")
_DAY_S = 24 * 3600


def _seconds(moment: str) -> float:
    parsed = datetime.fromisoformat(moment)
    return parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).timestamp()


def _label(name: str, value: str) -> str:
    escaped = sanitize(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'


def _gauge(name: str, meaning: str, samples: Iterable[_Sample]) -> Iterator[str]:
    """Of samples with the same labels the last stands, since a collector refuses a repeated series."""
    series = {",".join(_label(*item) for item in labels.items()): value for labels, value in samples}
    if series:
        yield from (f"# HELP railyard_{name} {meaning}", f"# TYPE railyard_{name} gauge")
    for labels, value in series.items():
        yield f"railyard_{name}{'{' + labels + '}' if labels else ''} {value:.12g}"


def _run(report: Report) -> Iterator[str]:
    yield from _gauge("report_info", "The format of this file.", [({"format": "1"}, 1)])
    finished = _seconds(report["finished_at"])
    yield from _gauge("last_run_timestamp_seconds", "When the last whole validation ended.", [({}, finished)])
    verdicts = (({"verdict": verdict}, verdict == report["verdict"]) for verdict in _VERDICTS)
    yield from _gauge("verdict", "1 for the run's verdict, 0 for the others.", verdicts)
    checks = report["checks"]
    statuses = (({"check": check["name"], "status": check["status"]}, 1) for check in checks)
    yield from _gauge("check_status", "1, with the check's status as a label.", statuses)
    for key, meaning in (("tested", "were tested"), ("possible", "there are to test")):
        counts = (({"check": item["name"], "unit": item["coverage"]["unit"]}, item["coverage"][key]) for item in checks)
        yield from _gauge(f"check_{key}", f"How many nodes or paths {meaning}.", counts)


def _nodes(report: Report) -> Iterator[str]:
    nodes = [({"fabric": node["fabric"], "host": node["name"]}, node) for node in report["nodes"]]
    count = Counter(node["status"] for node in report["nodes"])
    yield from _gauge("nodes", "Nodes by status.", (({"status": status}, count[status]) for status in _NODE_STATUSES))
    statuses = (({**labels, "status": node["status"]}, 1) for labels, node in nodes)
    yield from _gauge("node_status", "1, with the node's status as a label.", statuses)
    proved = ((labels, _seconds(node["last_proved_at"])) for labels, node in nodes if node.get("last_proved_at"))
    yield from _gauge("node_last_proved_timestamp_seconds", "When the node last passed under load.", proved)


def _findings(report: Report) -> Iterator[str]:
    present, expiries = [], []
    for finding in report["findings"]:
        kind = {key: finding[key] for key in ("code", "severity", "scope")}
        for host in finding["hosts"]:
            present.append(({**kind, "host": host, "waived": str("waiver" in finding).lower()}, 1))
            if waiver := finding.get("waiver"):
                expiries.append(({"code": finding["code"], "host": host}, _seconds(waiver["expires"]) + _DAY_S))
    yield from _gauge("finding", "1 for each node that a finding blames.", present)
    yield from _gauge("waiver_expiry_timestamp_seconds", "When the finding's waiver ends.", expiries)
    if changes := report.get("changes"):
        changed = Counter(item["node"] for item in changes["drift"])
        drift = (({"host": host}, count) for host, count in changed.items())
        yield from _gauge("node_drift", "Versions and settings that changed since the run before.", drift)


def _measurements(report: Report) -> Iterator[str]:
    # A series for each pair would be a million on a large rail. A slow partner does not lower a node's best.
    speeds, delays = defaultdict(list), defaultdict(list)
    for pair in report["measurements"]["bandwidth"]:
        place = pair["fabric"], pair["rail"], pair["from"]
        speeds[place].append(pair["gbps"] * 1e9 / 8)
        if pair["latency_us"] is not None:
            delays[place].append(pair["latency_us"] / 1e6)
    for name, meaning, figures, best in (
        ("bandwidth_bytes_per_second", "The most that the node sent to one peer on the rail.", speeds, max),
        ("latency_seconds", "Half of the node's quickest round trip on the rail.", delays, min),
    ):
        samples = (
            ({"fabric": fabric, "rail": rail, "host": host}, best(values))
            for (fabric, rail, host), values in figures.items()
        )
        yield from _gauge(name, meaning, samples)
    groups = [
        ({"fabric": group["fabric"], "backend": group["backend"]}, group)
        for group in report["measurements"]["allreduce"]
        if group["sizes"]
    ]
    buses = ((labels, max(size["busbw_gbytes_s"] for size in group["sizes"]) * 1e9) for labels, group in groups)
    yield from _gauge("allreduce_bus_bytes_per_second", "The peak bus bandwidth of the all-reduce.", buses)
    ranks = ((labels, group["ranks"]) for labels, group in groups)
    yield from _gauge("allreduce_ranks", "The ranks that took part in it.", ranks)


def metrics(report: Report) -> str:
    return "".join(f"{line}\n" for part in (_run, _nodes, _findings, _measurements) for line in part(report))
