"""Compare a run with its history."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from .._cluster.topology import Node
from .._findings.finding import Finding
from .._report.model import CounterRise, Report
from .._report.report import assessment_report
from .._validation.assessment import Assessment
from .._validation.diagnose.diagnosis import Diagnosis
from .._validation.run import fabric_runs
from . import baseline, counters, drift
from .ledger import Ledger
from .model import NEW_NODE, History, NodeHistory, retention_cutoff


def _recent(history: History, now: str) -> History:
    oldest = retention_cutoff(now)
    nodes = {
        name: replace(node, findings={code: item for code, item in node.findings.items() if item.seen_at >= oldest})
        for name, node in history.nodes.items()
        if node.seen_at >= oldest
    }
    return replace(history, nodes=nodes)


def _under_repair(diagnosis: Diagnosis, past: History) -> dict[str, set[str]]:
    """Return, by node, the rails that have or had an error. The fault and its repair both take the link down."""
    rails = defaultdict(set)
    for finding in diagnosis.findings:
        for host in finding.hosts:
            if finding.is_error and finding.rail:
                rails[host].add(finding.rail)
    for host, node in past.nodes.items():
        rails[host].update(rail for entry in node.findings.values() if entry.is_error for rail in entry.rails)
    return rails


def _unproved(assessment: Assessment) -> set[str]:
    """Return the hosts that did not pass, including those with a waived error or in a load test that failed."""
    hosts = set(assessment.unproved)
    for finding in assessment.findings:
        if finding.is_error:
            under_load = {"bandwidth", "allreduce"}.intersection(finding.failed_checks)
            hosts.update(finding.hosts, finding.affected if under_load else ())
    return hosts


class HistoryComparison:
    """A comparison, which gives the report with its changes and the `history` for the next run."""

    def __init__(self, diagnosis: Diagnosis, past: History, new_baseline: bool = False) -> None:
        self._now, self._new_baseline = diagnosis.observations.finished_at, new_baseline
        self._past = past = _recent(past, self._now)
        self._nodes = {name: node for fabric in diagnosis.fabrics for name, node in fabric.nodes.items()}
        self._readings = baseline.readings(diagnosis)
        self._facts = {name: drift.facts_of(node) for name, node in self._nodes.items()}
        self._rises: list[CounterRise] = []
        history_findings: list[Finding] = []
        under_repair = _under_repair(diagnosis, past)
        for name, node in self._nodes.items():
            risen = list(counters.rises(node, self._before(name).counters))
            self._rises += risen
            history_findings += counters.findings(node, risen, under_repair[name])
            history_findings += baseline.findings(
                name, self._readings[name], {} if new_baseline else self._before(name).baselines
            )
        self._assessment = Assessment(diagnosis, [*diagnosis.findings, *history_findings])
        self._loaded = {
            name for run in fabric_runs(diagnosis) for name, node in run.fabric.nodes.items() if run.takes_load(node)
        }
        self._unproved = _unproved(self._assessment)
        self._ledger = Ledger(self._assessment, past)
        self.history = self._next_history()

    def _before(self, name: str) -> NodeHistory:
        return self._past.nodes.get(name, NEW_NODE)

    def _observed(self, node: Node, before: NodeHistory) -> NodeHistory:
        name = node.name
        proved = name in self._loaded and name not in self._unproved
        return replace(
            before,
            proved_at=self._now if proved else before.proved_at,
            facts=drift.updated(before.facts, self._facts[name]),
            counters=counters.updated(node, before.counters),
            baselines=baseline.updated(self._readings[name], before.baselines, self._now, self._new_baseline),
        )

    def _next_history(self) -> History:
        nodes = dict(self._past.nodes)
        for name, record in self._assessment.diagnosis.observations.records.items():
            own = replace(
                self._before(name),
                seen_at=self._now,
                fabric=record.settings.fabric,
                findings=self._ledger.open_on(name),
            )
            nodes[name] = self._observed(self._nodes[name], own) if name in self._nodes else own
        return History(max(self._now, self._past.last_run or ""), nodes)

    def report(self) -> Report:
        report = assessment_report(self._assessment)
        for finding in report["findings"]:
            finding["history"] = self._ledger.finding_history(finding["code"], finding["hosts"])
        for node in report["nodes"]:
            if proved_at := self.history.nodes[node["name"]].proved_at:
                node["last_proved_at"] = proved_at
        report["changes"] = {
            "previous_run": self._past.last_run,
            "resolved": self._ledger.resolved(),
            "not_retested": self._ledger.not_retested(),
            "drift": [
                item
                for name, facts in self._facts.items()
                for item in drift.drift(name, self._before(name).facts, facts)
            ],
            "counters": self._rises,
        }
        return report
