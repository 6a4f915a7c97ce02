"""Plan which nodes to take out of service and which to return."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ...module_utils._model.scheduler import MARK, SchedulerNode
from .._common.text import join_names, unique
from .._config.scheduler import SchedulerConfig
from .._findings.finding import Finding
from .._validation.diagnose.site import SITE_CHECK_FAILED
from .evidence import NodeEvidence
from .from_pods import IN_PODS, ON_HOST
from .names import Identity, match
from .reason import Reason, parse_reason

ChangeKind = Literal["taken_out", "resumed", "updated"]

_TOO_FEW = "this run saw too few healthy nodes to compare it with; validate the whole cluster"
_NO_PARTNERS = "this run saw too few healthy nodes to compare it with; add nodes that are in service to --limit"
_UNLIKE = "it is not like the healthy nodes of the run that took it out; validate the whole cluster"

_MIN_SHARE_OF_PEERS = 0.7
# The reference has nothing for these. They depend on which nodes a run has, so figures of two runs do not compare.
_NEED_THE_MAJORITY = {"allreduce-slow", "latency-high", "imex-unavailable"}


@dataclass(frozen=True)
class NodeChange:
    """A change to one node. An empty reason returns it to service."""

    host: str
    node: SchedulerNode
    reason: str = ""

    @property
    def kind(self) -> ChangeKind:
        return "resumed" if not self.reason else "updated" if self.node.out else "taken_out"


@dataclass
class SchedulerPlan:
    size: int
    allowed: int
    out: int
    """The number of nodes that are out of service before the changes."""
    changes: list[NodeChange] = field(default_factory=list)
    """Changes that return a node to service come first, since they make room."""
    left_in: dict[str, str] = field(default_factory=dict)
    """Why each unfit host stays in service."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each host stays out of service, unless the findings already show it."""

    def out_after(self, changes: Sequence[NodeChange]) -> int:
        kinds = Counter(change.kind for change in changes)
        return self.out + kinds["taken_out"] - kinds["resumed"]


def _size_and_out(
    nodes: Sequence[SchedulerNode], matched: Mapping[str, SchedulerNode], unmatched: int, missing: int
) -> tuple[int, int]:
    """Return the cluster's size, and how many of its nodes are out of service.

    Only the inventory's nodes count, since a scheduler may have many others. An `unmatched` host was not seen and may
    be any of those others, so it is assumed to be out. So is a node that is `missing` from the inventory, which adds no
    room: another job slice may be using its share.
    """
    names = {node.name for node in matched.values()}
    others = [node for node in nodes if node.name not in names]
    marked = sum(node.out and node.reason.startswith(MARK) for node in others)
    out = max(marked, min(unmatched + missing, sum(node.out for node in others)))
    return len(matched) + min(unmatched, len(others)), out + sum(node.out for node in matched.values())


def _reason(evidence: NodeEvidence, earlier: Reason | None = None) -> Reason:
    """Return the reason to store.

    Earlier checks stay on its list, since a new fault may block them and so hide an earlier one.
    """
    codes = unique(fault.code for fault in evidence.faults)
    checks = evidence.recheck | earlier.checks if earlier else evidence.recheck
    # The new codes hide the earlier ones, so they must not open a way back that those had closed.
    closed = not _NEED_THE_MAJORITY.isdisjoint(codes) or (earlier and not earlier.peers)
    return Reason(codes, evidence.faults[0].summary, checks, None if closed else evidence.peers)


def _kind(fault: Finding) -> tuple[str, ...]:
    """Return what two nodes that have the same error share. Each of the site's commands is an error of its own."""
    return fault.failed_checks if fault.fault is SITE_CHECK_FAILED else (fault.code,)


def _healthy_lead(evidence_by_host: Mapping[str, NodeEvidence], serving: set[str]) -> Counter[str]:
    """Return, by fabric, how many more of this run's nodes are in service and free of errors than are not."""
    lead: Counter[str] = Counter()
    for host, evidence in evidence_by_host.items():
        lead[evidence.fabric] += 1 if host in serving and not evidence.codes else -1
    return lead


def _partial_run_blocker(evidence: NodeEvidence, earlier: Reason, lead: int) -> str | None:
    """Return why a run without the cluster's healthy majority cannot judge a node that is out, or None if it can."""
    own, peers = evidence.own, earlier.peers
    if evidence.faults or not own or not peers:
        return _TOO_FEW
    if lead < 1:
        return _NO_PARTNERS
    slow = "bandwidth" in earlier.checks & evidence.passed and not 0 < _MIN_SHARE_OF_PEERS * peers.mbps <= own.mbps
    return _UNLIKE if slow or own.configuration != peers.configuration else None


def _plan_for_other_run(
    plan: SchedulerPlan, host: str, evidence: NodeEvidence, node: SchedulerNode, earlier: Reason, elsewhere: str
) -> None:
    """Keep out a node that waits for the other kind of run. One that waits for both passes on the host first."""
    where = "in pods" if elsewhere == IN_PODS else "on the node itself"
    plan.left_out[host] = f"this run cannot see what it was taken out for; validate {where}"
    if earlier.checks - evidence.passed == {IN_PODS, ON_HOST} and elsewhere == IN_PODS:
        plan.changes.append(NodeChange(host, node, str(replace(earlier, checks=earlier.checks - {ON_HOST}))))


def _as_seen_by(evidence: NodeEvidence, earlier: Reason) -> Reason:
    """Return the reason, with a run on the host among its checks if this run's pods cannot see one of its faults."""
    if evidence.visible is None or IN_PODS in earlier.checks or evidence.visible.issuperset(earlier.codes):
        return earlier
    return replace(earlier, checks=earlier.checks | {ON_HOST})


def _plan_node_that_is_out(
    plan: SchedulerPlan,
    hooks: SchedulerConfig,
    host: str,
    evidence: NodeEvidence,
    node: SchedulerNode,
    compared: bool,
    lead: int,
) -> None:
    """Decide what to do with a node that is already out of service."""
    earlier = parse_reason(node.reason) if node.ours else None
    if not earlier:
        if evidence.status == "unfit" or node.reason.startswith(MARK):
            plan.left_out[host] = f"it is out of service for another reason ({node.reason})"
    elif not compared and (blocker := _partial_run_blocker(evidence, earlier, lead)):
        plan.left_out[host] = blocker
    elif evidence.faults:
        now = _reason(evidence, _as_seen_by(evidence, earlier))
        # The new codes replace a pod's, and a later run in pods must not take them for its own.
        if evidence.visible is None and IN_PODS in earlier.checks:
            now = replace(now, checks=now.checks | {ON_HOST})
        if (set(now.codes), now.checks) != (set(earlier.codes), earlier.checks):
            plan.changes.append(NodeChange(host, node, str(now)))
    elif evidence.status != "fit":
        plan.left_out[host] = f"this run found it {evidence.status}"
    elif waived := sorted(evidence.codes.intersection(earlier.codes)):
        plan.left_out[host] = f"it still has {join_names(waived)}; a waiver does not return a node to service"
    elif (elsewhere := IN_PODS if evidence.visible is None else ON_HOST) in _as_seen_by(evidence, earlier).checks:
        _plan_for_other_run(plan, host, evidence, node, earlier, elsewhere)
    elif untried := sorted(earlier.checks - evidence.passed - {IN_PODS, ON_HOST}):
        plan.left_out[host] = f"it must first pass {join_names(untried)}, which this run did not confirm"
    elif not hooks.resume:
        plan.left_out[host] = "it passed validation, but fabric_scheduler_resume is off"
    else:
        plan.changes.append(NodeChange(host, node))


def plan_changes(
    hooks: SchedulerConfig,
    evidence_by_host: Mapping[str, NodeEvidence],
    identities: Mapping[str, Identity],
    nodes: Sequence[SchedulerNode],
    missing: int,
) -> SchedulerPlan:
    """Return the plan. `identities` has every node of the inventory, and `evidence_by_host` those of this run."""
    matched = match(identities, nodes)
    tested = {host for host, evidence in evidence_by_host.items() if evidence.passed or evidence.faults}
    size, out = _size_and_out(nodes, matched, len(identities.keys() - matched.keys() - tested), missing)
    plan = SchedulerPlan(size, hooks.allowed(size), out)
    serving = {host for host in tested if host not in matched or not matched[host].out}
    lead, unseen = _healthy_lead(evidence_by_host, serving), len(identities) - len(evidence_by_host) + missing
    # Many errors are a difference from most nodes, so a partial run needs the healthy majority of the whole cluster.
    comparable = {fabric for fabric, count in lead.items() if count > unseen or not unseen}
    for host, evidence in evidence_by_host.items():
        if host in matched and matched[host].out:
            compared = evidence.fabric in comparable
            _plan_node_that_is_out(plan, hooks, host, evidence, matched[host], compared, lead[evidence.fabric])
    room = plan.allowed - plan.out_after(plan.changes)
    hosts_per_kind = Counter(kind for item in evidence_by_host.values() for kind in set(map(_kind, item.faults)))
    for host, evidence in evidence_by_host.items():
        node = matched.get(host)
        if evidence.status != "unfit" or (node and node.out):
            continue
        if not evidence.faults:
            plan.left_in[host] = "no error is certainly caused by this node"
        elif evidence.fabric not in comparable:
            plan.left_in[host] = _TOO_FEW
        elif not node:
            plan.left_in[host] = "no scheduler node clearly matches this host; set fabric_scheduler_node"
        elif all(hosts_per_kind[_kind(fault)] > max(1, plan.size / 2) for fault in evidence.faults):
            plan.left_in[host] = "most of the cluster has the same error, so jobs would gain nothing"
        elif room < 1:
            plan.left_in[host] = f"fabric_scheduler_max_out ({hooks.max_out}) has been reached"
        else:
            plan.changes.append(NodeChange(host, node, str(_reason(evidence))))
            room -= 1
    return plan
