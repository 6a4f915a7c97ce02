"""An all-reduce that a node dropped out of as it started is called off, and started again without that node."""

from __future__ import annotations

from ..._cluster.topology import Fabric
from ..._rounds import Request
from ..diagnose.diagnosis import Diagnosis
from .allreduce import start_orders

MOST_TIMES = 2


def call_off_orders(_diagnosis: Diagnosis, fabric: Fabric, _token: str) -> dict[str, Request]:
    """It takes a round of its own, or a new rank could join the old store."""
    # A launcher's ranks, and the job that srun made for them, may outlast that round.
    if any(node.settings.nccl_tests for node in fabric.nodes.values()):
        return {}
    waiting = (name for name, node in fabric.nodes.items() if node.record.peer_left)
    return dict.fromkeys(waiting, Request("start_allreduce", {"groups": []}))


def restart_orders(diagnosis: Diagnosis, fabric: Fabric, token: str) -> dict[str, Request]:
    records = [node.record for node in fabric.nodes.values()]
    if any(record.groups or record.peer_left for record in records):
        return {}
    dropped_out = any(record.busy_at == "start_allreduce" for record in records)
    return start_orders(diagnosis, fabric, token) if dropped_out else {}
