"""One check as a module of its own, over the same planner and rules as a whole validation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from .._cluster.observations import NodeRecord, Observations
from .._common.errors import SettingsError
from .._config.settings import CHECKS
from .._report.report import build_report
from .._report.text import finding_text
from .._rounds import STOP, Request
from .._validation.checks.tally import tally_checks
from .._validation.diagnose.diagnosis import Diagnosis
from .._validation.plan.rounds import Orders, orders_for
from .action import NodeAction, Result, dropped_out

_MOST_STEPS = 64

JOB_ARGUMENTS: dict[str, Any] = {
    "job_user": {"type": "str"},
    "job_env": {"type": "dict"},
    "job_python": {"type": "str"},
}
CHECK_ARGUMENTS: dict[str, Any] = {
    **JOB_ARGUMENTS,
    "state": {"type": "str", "choices": ["prepared", "started", "finished"], "required": True},
    "networks": {"type": "list", "elements": "raw"},
    "transport": {"type": "str"},
    "lease": {"type": "float"},
}
PATH_ARGUMENTS: dict[str, Any] = {**CHECK_ARGUMENTS, "depth": {"type": "str"}, "path_timeout": {"type": "float"}}


class Verdict(NamedTuple):
    status: str
    reason: str
    findings: list[dict[str, Any]]


def _with_few_steps(finding: dict[str, Any], host: str) -> dict[str, Any]:
    """Where many hosts share a finding, each is told its own commands and not everyone's."""
    if len(finding["fix"]) <= _MOST_STEPS:
        return finding
    own = [step for step in finding["fix"] if step.get("run_on") in (host, "controller")]
    return {**finding, "fix": (own or finding["fix"])[:_MOST_STEPS]}


def _as_prepared(record: NodeRecord) -> NodeRecord:
    problem = None if record.listening else record.problem
    return replace(record, problem=problem, path_results=None, firewall=None, ranks=None)


class CheckAction(NodeAction):
    """Each state is a task, because only the end of a task tells every host that the others are ready."""

    STARTING: ClassVar[str] = "start_paths"
    FOLLOWING: ClassVar[tuple[str, ...]] = ("collect_paths", "read_firewall")
    """The rounds that a host can plan from its own record."""
    FINISHING: ClassVar[str] = ""
    OTHER_CHECKS: ClassVar[tuple[str, ...]] = ("node", "environment")
    """Kept on, for the findings that block this check."""

    def act(self, arguments: dict[str, Any]) -> Result:
        if arguments["state"] == "prepared":
            record = self.prepare(arguments)
            record = self.take_part(record, ("listen",), Observations({self.host: record}))
            return dropped_out(record) if record.problem else {}
        if not (record := self.store.get("record", self.host)):
            raise SettingsError(
                f"Run this module with state=prepared earlier in the play, before {arguments['state']}."
            )
        if arguments["state"] == "started":
            record = self.carry_out(record, self._share("start", record, partial(self._orders, self.STARTING)))
            self.take_part(record, self.FOLLOWING, Observations({}))
            return {}
        verdict: Verdict = self._share("verdict", record, self._verdicts)
        if self.FINISHING:
            before = _as_prepared(record)
            order, companions = self._share("finish", record, self._finishing)
            record = self.carry_out(record, order)
            verdict = self._with_own_ranks(verdict, before, record, companions)
        self.carry_out(record, STOP)
        return outcome(self.PURPOSE, *verdict)

    def prepare(self, arguments: dict[str, Any]) -> NodeRecord:
        skipped = tuple(check for check in CHECKS if check not in (self.PURPOSE, *self.OTHER_CHECKS))
        # Each host judges by its own ranks, and a launcher would report them all to one.
        return self.observe(arguments, skip_checks=skipped, nccl_tests=None)

    def _share(
        self, kind: str, record: NodeRecord, work_out: Callable[[dict[str, NodeRecord]], Mapping[str, Any]]
    ) -> Any:
        """This host's part of what the first host to get here works out for all. Each for itself would be quadratic."""
        with self.store.alone():
            agent, own = self.store.get(kind, self.host) or (None, None)
            if agent == record.agent:
                return own
            records = self.records(self.task_vars["ansible_play_hosts_all"])
            parts = work_out(records)
            for name, other in records.items():
                self.store.put(kind, name, (other.agent, parts.get(name)))
            return parts.get(self.host)

    def _prepared(self, records: dict[str, NodeRecord]) -> Observations:
        return self.observations({name: _as_prepared(record) for name, record in records.items()})

    def _orders(self, name: str, records: dict[str, NodeRecord]) -> Orders:
        return orders_for(name, Diagnosis(self._prepared(records)), self.store.token())

    def _finishing(self, records: dict[str, NodeRecord]) -> dict[str, tuple[Request | None, list[str]]]:
        """Each host's order, and the first two members of each of its groups."""
        orders, members = self._orders(self.FINISHING, records), defaultdict(list)
        for name, record in records.items():
            for group in record.groups:
                members[group.backend, group.master].append(name)
        return {
            name: (
                orders.get(name),
                [one for group in record.groups for one in members[group.backend, group.master][:2]],
            )
            for name, record in records.items()
        }

    def take_part(self, record: NodeRecord, rounds: tuple[str, ...], known: Observations) -> NodeRecord:
        for name in rounds:
            diagnosis = Diagnosis(replace(known, records={**known.records, self.host: record}))
            record = self.carry_out(record, orders_for(name, diagnosis, self.store.token()).get(self.host))
        return record

    def diagnose(self, record: NodeRecord, known: Observations) -> tuple[Diagnosis, list[dict[str, Any]]]:
        """The diagnosis, and as the report gives them, the errors that bear on this check."""
        diagnosis = Diagnosis(replace(known, records={**known.records, self.host: record}))
        diagnosis.findings = [
            finding
            for finding in diagnosis.findings
            if finding.is_error and self.PURPOSE in (*finding.failed_checks, *finding.blocked_checks)
        ]
        return diagnosis, build_report(diagnosis)["findings"]

    def _judge(self, record: NodeRecord, known: Observations, hosts: Iterable[str]) -> dict[str, Verdict]:
        diagnosis, findings = self.diagnose(record, known)
        tally = next(tally for tally in tally_checks(diagnosis) if tally.name == self.PURPOSE)
        blamed = [(set(finding["hosts"]), finding) for finding in findings]
        verdicts = {}
        for host in hosts:
            status, reason = tally.outcome_of(host)
            own = [finding for names, finding in blamed if host in names]
            # A host that was left with no partner has proved nothing, and fails with what took its partners away.
            shown = own or (findings if status == "blocked" else [])
            verdicts[host] = Verdict(status, reason, [_with_few_steps(finding, host) for finding in shown])
        return verdicts

    def _verdicts(self, records: dict[str, NodeRecord]) -> dict[str, Verdict]:
        known = self._prepared(records) if self.FINISHING else self.observations(records)
        # Whether a node has dropped out is known by now, whatever is still to be collected.
        lost = {name: record for name, record in records.items() if record.problem}
        return self._judge(records[self.host], replace(known, records={**known.records, **lost}), records)

    def _with_own_ranks(
        self, verdict: Verdict, before: NodeRecord, record: NodeRecord, companions: list[str]
    ) -> Verdict:
        """Add what this host's ranks show. The `companions` stand for the rest of its groups."""
        if not record.groups:
            return verdict
        known = self._prepared(self.records(companions))
        old, new = (self._judge(own, known, [self.host])[self.host] for own in (before, record))
        added = [finding for finding in new.findings if finding not in old.findings]
        codes = {finding["code"] for finding in added}
        kept = [item for item in verdict.findings if self.host in item["hosts"] and item["code"] not in codes]
        return new._replace(findings=kept + added)


def outcome(check: str, status: str, reason: str, findings: list[dict[str, Any]]) -> Result:
    result = {"status": "failed" if findings else status, "reason": reason, "findings": findings}
    if findings:
        return {**result, "failed": True, "msg": "\n".join(map(finding_text, findings))}
    if status in ("not_run", "blocked"):
        return {**result, "failed": True, "msg": f"The {check} check did not run: {reason}."}
    return result
