"""The checks node, names and environment, which judge each node's snapshot."""

from __future__ import annotations

from ..._cluster.topology import Node
from ..._common.text import join_names
from ..check import Check, FabricRun
from ..diagnose import (
    containers,
    counters,
    gids,
    gpus,
    hca,
    interfaces,
    ip_settings,
    links,
    names,
    ports,
    qos,
    rdma_stack,
    resources,
    variables,
    versions,
)
from ..diagnose.diagnosis import Layer
from ..plan import paths
from ..tally import CheckOutcome, Tally, blocked_by


def _always(_run: FabricRun, _node: Node, _part: str) -> None:
    return None


def _unless_isolated(_run: FabricRun, node: Node, _part: str) -> CheckOutcome | None:
    return blocked_by(containers.CONTAINER_NETWORK.code) if node.isolated else None


def _count(tally: Tally, run: FabricRun) -> None:
    outcomes = run.skip_reasons(tally.name) | run.lost(tally.name)
    proved = {name for name, outcome in outcomes.items() if not outcome}
    tally.possible += len(outcomes)
    tally.tested += len(proved)
    tally.add(outcomes, proved)


def _count_with_acs(tally: Tally, run: FabricRun) -> None:
    _count(tally, run)
    if unread := sorted(node.name for node in run.eligible("node") if node.host.gpus.redirecting_bridges is None):
        tally.notes.append(f"{join_names(unread)}: PCIe ACS could not be read without root")


NODE = Check(
    "node",
    eligibility=_always,
    rounds=(),
    # From the lowest layer up, so that a rule can skip what an earlier one explains.
    rules=tuple(
        module.rules
        for module in (containers, links, rdma_stack, resources, gpus, versions, qos, counters, ports, ip_settings)
    ),
    coverage=_count_with_acs,
    layer=Layer.NODE,
)

# The path rounds also look up the peers' names, and try the addresses that NCCL and Gloo would advertise.
NAMES = Check(
    "names", eligibility=_unless_isolated, rounds=paths.ROUNDS, rules=(names.rules,), coverage=_count, layer=Layer.NODE
)

ENVIRONMENT = Check(
    "environment",
    eligibility=_always,
    rounds=paths.ROUNDS,
    rules=(interfaces.rules, hca.rules, gids.rules, variables.rules),
    coverage=_count,
    layer=Layer.SETTINGS,
)
