"""Run one check for a public module, with the same planner and rules as a full validation.

The modules have three states, since only the end of a task tells every host that the others are ready.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from .._cluster.observations import NodeRecord, Observations
from .._report.model import FindingData
from .._report.report import findings_data
from .._rounds import STOP_REQUEST, Request, Requests
from .._validation.assessment import Assessment
from .._validation.plan.paths import start_request, unattended_paths
from .._validation.run import diagnose, plan_round
from .._validation.tally import Status
from .client import RECORD, NodeClient
from .store import Key

T = TypeVar("T")
Records = dict[str, NodeRecord]

_MAX_STEPS = 64


class HostResult(NamedTuple):
    status: Status
    reason: str
    findings: list[FindingData]


class CheckSteps(NamedTuple):
    """The rounds that a module runs in its states."""

    other_checks: tuple[str, ...]
    """The checks that stay enabled, since their findings can block this one."""
    start: str = "start_paths"
    follow: tuple[str, ...] = ("collect_paths", "read_firewall")
    """The rounds that a host can plan from its own record."""
    finish: str | None = None


# Each value is stored with the name of the probe that it is for, since a play may run a module twice.
_START = Key[tuple[str, Request | None]]("start")
_RESULT = Key[tuple[str, HostResult]]("result")
_FINISH = Key[tuple[str, tuple[Request | None, list[str]]]]("finish")


def _limit_steps(finding: FindingData, host: str) -> FindingData:
    """Return the finding with only this host's commands, if many hosts share it."""
    if len(finding["fix"]) <= _MAX_STEPS:
        return finding
    own = [step for step in finding["fix"] if step.get("run_on") in (host, "controller")]
    return {**finding, "fix": (own or finding["fix"])[:_MAX_STEPS]}


def _as_prepared(record: NodeRecord) -> NodeRecord:
    """Return the record as it was at the end of the `prepared` state."""
    problem = None if record.listening else record.problem
    return replace(record, problem=problem, path_results=None, firewall=None, ranks=None)


def _with_records(observations: Observations, records: Records) -> Observations:
    return replace(observations, records=observations.records | records)


@dataclass(frozen=True)
class SingleCheck:
    """One host's part of the check."""

    name: str
    steps: CheckSteps
    client: NodeClient
    host: str
    hosts: list[str]
    observations: Callable[[Records], Observations]

    def prepare(self, record: NodeRecord) -> NodeRecord:
        return self._run_alone(record, ("listen",))

    def start(self, record: NodeRecord) -> None:
        record = self.client.execute(record, self._shared(_START, record, self._start_requests))
        self._run_alone(record, self.steps.follow)

    def finish(self, record: NodeRecord) -> HostResult:
        result = self._shared(_RESULT, record, self._results)
        if self.steps.finish:
            before = _as_prepared(record)
            request, companions = self._shared(_FINISH, record, partial(self._finish_requests, self.steps.finish))
            record = self.client.execute(record, request)
            result = self._with_own_ranks(result, before, record, companions)
        self.client.execute(record, STOP_REQUEST)
        return result

    def probe_addresses(self, record: NodeRecord, peers: list[str]) -> HostResult:
        """Test rdma_cm to addresses at which no probe listens, in one step."""
        alone = Observations({}, invocation=self.observations({}).invocation)
        assessment = self._assess(record, alone)
        node = assessment.diagnosis.fabrics[0].nodes[self.host]
        if paths := [] if assessment.findings else unattended_paths(node, peers):
            record = self.client.execute(record, start_request(node, self.client.store.token(), paths))
            record = self._run_alone(record, self.steps.follow)
            assessment = self._assess(record, alone)
        self.client.execute(record, STOP_REQUEST)
        if paths:
            return HostResult("passed", f"tested {', '.join(path.peer for path in paths)}", findings_data(assessment))
        reason = "peers has no address of another node, or this node has no RDMA port with an address"
        return HostResult("not_run", reason, findings_data(assessment))

    def _shared(self, key: Key[tuple[str, T]], record: NodeRecord, compute: Callable[[Records], Mapping[str, T]]) -> T:
        """Compute the values for all hosts once, under a lock, and return this host's. Per host it would be O(n²)."""
        store = self.client.store
        with store.lock():
            if (stored := store.get(key, self.host)) and stored[0] == record.agent:
                return stored[1]
            records = store.get_many(RECORD, self.hosts)
            values = compute(records)
            store.put_many(key, {name: (other.agent, values[name]) for name, other in records.items()})
            return values[self.host]

    def _prepared(self, records: Records) -> Observations:
        return self.observations({name: _as_prepared(record) for name, record in records.items()})

    def _plan(self, round_name: str, observations: Observations) -> Requests:
        return plan_round(round_name, diagnose(observations), self.client.store.token())

    def _run_alone(self, record: NodeRecord, rounds: Iterable[str]) -> NodeRecord:
        for name in rounds:
            record = self.client.execute(record, self._plan(name, Observations({self.host: record})).get(self.host))
        return record

    def _start_requests(self, records: Records) -> dict[str, Request | None]:
        return {**dict.fromkeys(records), **self._plan(self.steps.start, self._prepared(records))}

    def _finish_requests(self, round_name: str, records: Records) -> dict[str, tuple[Request | None, list[str]]]:
        """Return each host's request, and the first two members of each of its groups."""
        requests, members = self._plan(round_name, self._prepared(records)), defaultdict(list)
        for name, record in records.items():
            for group in record.groups:
                members[group.backend, group.master].append(name)
        results = {}
        for name, record in records.items():
            companions = [one for group in record.groups for one in members[group.backend, group.master][:2]]
            results[name] = requests.get(name), companions
        return results

    def _assess(self, record: NodeRecord, known: Observations) -> Assessment:
        """Assess the run by the errors that fail or block this check."""
        diagnosis = diagnose(_with_records(known, {record.name: record}))
        errors = (finding for finding in diagnosis.findings if finding.is_error)
        return Assessment(diagnosis, [item for item in errors if self.name in item.failed_checks + item.blocked_checks])

    def _judge(self, record: NodeRecord, known: Observations, hosts: Iterable[str]) -> dict[str, HostResult]:
        """Return the result of each of the hosts."""
        assessment = self._assess(record, known)
        findings, tally = findings_data(assessment), next(item for item in assessment.tallies if item.name == self.name)
        blamed = [(set(finding["hosts"]), finding) for finding in findings]
        results = {}
        for host in hosts:
            outcome = tally.outcome_of(host)
            own = [finding for names, finding in blamed if host in names]
            # A host with no peer left has tested nothing, so it fails with the findings that removed its peers.
            shown = own or (findings if outcome.status == "blocked" else [])
            results[host] = HostResult(outcome.status, outcome.reason, [_limit_steps(item, host) for item in shown])
        return results

    def _results(self, records: Records) -> dict[str, HostResult]:
        known = self._prepared(records) if self.steps.finish else self.observations(records)
        # Whether a node has dropped out is known by now, whatever is still to be collected.
        lost = {name: record for name, record in records.items() if record.problem}
        return self._judge(records[self.host], _with_records(known, lost), records)

    def _with_own_ranks(
        self, result: HostResult, before: NodeRecord, record: NodeRecord, companions: list[str]
    ) -> HostResult:
        """Add what this host's ranks show. The `companions` represent the rest of its groups."""
        if not record.groups:
            return result
        known = self._prepared(self.client.store.get_many(RECORD, companions))
        old, new = (self._judge(own, known, [self.host])[self.host] for own in (before, record))
        added = [finding for finding in new.findings if finding not in old.findings]
        codes = {finding["code"] for finding in added}
        kept = [item for item in result.findings if self.host in item["hosts"] and item["code"] not in codes]
        return new._replace(findings=kept + added)
