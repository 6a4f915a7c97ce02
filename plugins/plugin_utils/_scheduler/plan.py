"""Which nodes to take out of service and which to put back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils._model.scheduler import MARK, SchedulerNode, StateChange
from .._common.text import join_names, unique
from .._config.scheduler import Hooks
from .names import Identity, match
from .reason import Reason, parse_reason
from .standing import Standing

_TOO_FEW = "this run saw too few sound nodes to judge it by; validate the whole cluster"


@dataclass(frozen=True)
class Change:
    host: str
    member: SchedulerNode
    reason: str = ""

    @property
    def move(self) -> StateChange:
        return StateChange(self.member.name, self.reason)

    @property
    def kind(self) -> str:
        return "resumed" if not self.reason else "updated" if self.member.out else "taken_out"


@dataclass
class Plan:
    size: int
    allowed: int
    out: int
    """Before the changes."""
    changes: list[Change] = field(default_factory=list)
    """Those that make room come first."""
    left_in: dict[str, str] = field(default_factory=dict)
    """Why each unfit host stays in service."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each host that is out stays so, where that is not plain from the findings."""

    def out_after(self, changes: Sequence[Change]) -> int:
        kinds = Counter(change.kind for change in changes)
        return self.out + kinds["taken_out"] - kinds["resumed"]


def _census(
    hooks: Hooks, members: Sequence[SchedulerNode], matched: Mapping[str, SchedulerNode], unplaced: int, missing: int
) -> Plan:
    """The cluster is the inventory's nodes, since a scheduler may have many others.

    An `unplaced` host was not seen and has no match, so it may be any of the others: it is taken for one that is out.
    So is a node that is `missing` from the inventory. That adds no room: another job slice may be using its share.
    """
    names = {member.name for member in matched.values()}
    others = [member for member in members if member.name not in names]
    marked = sum(member.out and member.reason.startswith(MARK) for member in others)
    out = max(marked, min(unplaced + missing, sum(member.out for member in others)))
    size = len(matched) + min(unplaced, len(others))
    return Plan(size, hooks.allowed(size), out + sum(member.out for member in matched.values()))


def _reason(standing: Standing, earlier: Reason | None = None) -> Reason:
    """A fault may hide an earlier one by blocking its check, so the earlier checks stay on the list."""
    codes = unique(fault.code for fault in standing.faults)
    return Reason(codes, standing.faults[0].summary, standing.owed | earlier.checks if earlier else standing.owed)


def _judged_fabrics(standings: Mapping[str, Standing], serving: set[str], unseen: int) -> set[str]:
    """Many errors are a difference from most nodes, so a part of a fabric judges only if it has a sound majority."""
    lead: Counter[str] = Counter()
    for host, standing in standings.items():
        lead[standing.fabric] += 1 if host in serving and not standing.codes else -1
    return {fabric for fabric, count in lead.items() if count > unseen or not unseen}


def _review(plan: Plan, hooks: Hooks, host: str, standing: Standing, member: SchedulerNode, compared: bool) -> None:
    """Decide about a node that is out already."""
    earlier = parse_reason(member.reason) if member.ours else None
    if not earlier:
        if standing.status == "unfit" or member.reason.startswith(MARK):
            plan.left_out[host] = f"someone or something else keeps it out ({member.reason})"
    elif not compared:
        plan.left_out[host] = _TOO_FEW
    elif standing.faults:
        now = _reason(standing, earlier)
        if (set(now.codes), now.checks) != (set(earlier.codes), earlier.checks):
            plan.changes.append(Change(host, member, str(now)))
    elif standing.status != "fit":
        plan.left_out[host] = f"this run found it {standing.status}"
    elif waived := sorted(standing.codes.intersection(earlier.codes)):
        plan.left_out[host] = f"it still has {join_names(waived)}; a waiver puts no node back"
    elif untried := sorted(earlier.checks - standing.passed):
        plan.left_out[host] = f"it must be proved again by {join_names(untried)}, which this run did not do"
    elif not hooks.resume:
        plan.left_out[host] = "it is proved fit, but fabric_scheduler_resume is off"
    else:
        plan.changes.append(Change(host, member))


def plan_changes(
    hooks: Hooks,
    standings: Mapping[str, Standing],
    identities: Mapping[str, Identity],
    members: Sequence[SchedulerNode],
    missing: int = 0,
) -> Plan:
    """`identities` has every node of the inventory, and `standings` those of this run."""
    matched = match(identities, members)
    tested = {host for host, standing in standings.items() if standing.passed or standing.faults}
    plan = _census(hooks, members, matched, len(identities.keys() - matched.keys() - tested), missing)
    serving = {host for host in tested if host not in matched or not matched[host].out}
    judged = _judged_fabrics(standings, serving, len(identities) - len(standings) + missing)
    for host, standing in standings.items():
        if host in matched and matched[host].out:
            _review(plan, hooks, host, standing, matched[host], standing.fabric in judged)
    room = plan.allowed - plan.out_after(plan.changes)
    spread = Counter(code for standing in standings.values() for code in {fault.code for fault in standing.faults})
    for host, standing in standings.items():
        member = matched.get(host)
        if standing.status != "unfit" or (member and member.out):
            continue
        if not standing.faults:
            plan.left_in[host] = "no error is certain to be the node's own"
        elif standing.fabric not in judged:
            plan.left_in[host] = _TOO_FEW
        elif not member:
            plan.left_in[host] = "the scheduler has no node that is plainly this one; set fabric_scheduler_node"
        elif all(spread[fault.code] > max(1, plan.size / 2) for fault in standing.faults):
            plan.left_in[host] = "most of the cluster has the same error, so jobs would gain nothing"
        elif room < 1:
            plan.left_in[host] = f"fabric_scheduler_max_out ({hooks.max_out}) leaves no room"
        else:
            plan.changes.append(Change(host, member, str(_reason(standing))))
            room -= 1
    return plan
