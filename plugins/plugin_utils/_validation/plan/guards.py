"""Which orders make a node look again whether it may be loaded."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from ....module_utils._agent.guard import LOAD_OPERATIONS
from ..._cluster.topology import Node
from ..._rounds import Request
from ..analysis.busy_nodes import interrupted_fabrics
from ..diagnose.diagnosis import Diagnosis
from .allreduce import is_left_to_slurm
from .eligibility import other_work, takes_load

# Looking at the end of the round before lets the plan leave a node out, and costs no task.
_GUARDED = ("collect_paths", "read_firewall", *LOAD_OPERATIONS)


def _may_see_own_job(order: Request, node: Node) -> bool:
    """With no Gloo group to wait for, the first node may call srun before the others have their orders."""
    tests, groups = node.settings.nccl_tests, order.arguments.get("groups")
    early = tests and tests.by_slurm and groups and groups[0].tool == "nccl-tests" and groups[0].master != node.name
    return bool(early) or is_left_to_slurm(node)


def _with_guard(order: Request, node: Node | None, run: str) -> Request:
    if not node or order.operation not in _GUARDED or other_work(node) or not takes_load(node):
        return order
    guard = {"run": run, "only_idle": node.settings.load == "idle", "submits": _may_see_own_job(order, node)}
    return replace(order, guard=guard)


def guarded(orders: dict[str, Request], diagnosis: Diagnosis, token: str) -> dict[str, Request]:
    """A fabric's search for a node ends when one of those in it becomes busy."""
    if not orders:
        return orders
    run = hashlib.sha256(token.encode()).hexdigest()[:16]
    nodes = {name: node for fabric in diagnosis.fabrics for name, node in fabric.nodes.items()}
    records, ended = diagnosis.observations.records, interrupted_fabrics(diagnosis.observations)
    return {
        name: _with_guard(order, nodes.get(name), run)
        for name, order in orders.items()
        if order.operation != "start_allreduce" or records[name].settings.fabric not in ended
    }
