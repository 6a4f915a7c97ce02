"""The check loss, which counts the packets that each port loses in each direction."""

from __future__ import annotations

from collections import Counter

from ..._cluster.topology import Node
from ..._common.text import join_names, unique
from ..._config.rails import Rail
from ..analysis.loss import LossStats
from ..check import Check, FabricRun
from ..diagnose import loss
from ..diagnose.diagnosis import Layer
from ..eligibility import count_measured_nodes, only_allreduce, rail_skip_reason
from ..plan.loss import by_rdma
from ..plan.paths import LOSS_ROUNDS
from ..tally import CheckOutcome, Tally


def _skip_reason(run: FabricRun, node: Node, rail: str) -> CheckOutcome | None:
    if outcome := only_allreduce(run):
        return outcome
    rdma = by_rdma(run.fabric, node)
    if run.fabric.rdma and not rdma and not node.rails[rail].address and not run.blocked(node, "verbs", rail):
        advice = "add pyverbs to the image" if node.record.pod else "provision with --tags drivers"
        reason = f"neither pyverbs nor an IP address to send packets with; {advice}"
        return CheckOutcome("not_run" if node.settings.acceptance else "not_applicable", reason, names_hosts=True)
    return rail_skip_reason(run, node, rail, "verbs" if rdma else "tcp") or run.blocked(node, "loss", rail)


def _count_rail(tally: Tally, run: FabricRun, rail: Rail) -> Counter[str]:
    """Add one rail to the tally, and return how many packets each node has sent on it."""
    stats, sent = LossStats.of(run.fabric, rail), Counter[str]()
    for (source, _target), count in stats.counts.items():
        sent[source] += count.sent
    unconfirmed = CheckOutcome("not_run", f"{rail.name}: lost packets were neither confirmed nor refuted")
    in_doubt = [name for item in stats.verdicts if not stats.is_confirmed(item) for name in item.suspect.nodes]
    reasons = {name: outcome for name, outcome in run.skip_reasons(tally.name, rail.name).items() if outcome}
    broken = run.broken_pairs(tally.name, rail.name)
    # A test that failed says nothing against the partner of a node that is known to be broken.
    errors = {
        end: CheckOutcome("not_run", f"{rail.name}: {why}")
        for edge, why in stats.failed.items()
        if reasons.keys().isdisjoint(edge) and frozenset(edge) not in broken
        for end in edge
    }
    outcomes = {**dict.fromkeys(run.fabric.nodes), **errors, **dict.fromkeys(in_doubt, unconfirmed), **reasons}
    outcomes |= run.lost(tally.name)
    tally.add(outcomes, set(sent), run.without_partner(outcomes))
    return sent


def _count(tally: Tally, run: FabricRun) -> None:
    fabric = run.fabric
    sent = [_count_rail(tally, run, rail) for rail in fabric.rails]
    measured = unique(name for own in sent for name in own)
    count_measured_nodes(tally, run, measured)
    if measured:
        tally.notes.append(f"{min(count for own in sent for count in own.values()):,} packets or more from each port")
    if by_tcp := [name for name in measured if fabric.rdma and not by_rdma(fabric, fabric.nodes[name])]:
        tally.notes.append(f"{join_names(by_tcp)}: no pyverbs, so TCP was measured in place of RDMA")


LOSS = Check(
    "loss",
    eligibility=_skip_reason,
    rounds=LOSS_ROUNDS,
    rules=(loss.rules,),
    coverage=_count,
    layer=Layer.PATHS,
    services=("echo", "datagrams"),
    revision=2,
)
