"""The GID that NCCL will use on each rail, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..._cluster.gids import gid_problem
from ..._cluster.nccl import gid_address
from ..._cluster.topology import Attachment, Fabric, Node, per_snapshot
from ..._common.addresses import subnet
from ..._findings.finding import Fault, Finding
from .earlier import broken_rails
from .setting_sources import culprits, setting_finding

GID_INVALID = Fault(
    "gid-invalid",
    check="environment",
    meaning="The GID that NCCL would use is empty, or on RoCE is link-local, RoCE v1 or on another network. "
    "A warning where it is link-local on every node of one segment, which works.",
    fix="Remove the variable where it is set, and provision with the tag `env`.",
    jobs_see="Call to ibv_modify_qp failed with 61 No data available; "
    "Call to ibv_modify_qp failed with 22 Invalid argument",
    blocks=("verbs", "allreduce"),
)


_GID_VARIABLES = ("NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


def _works_link_local(fabric: Fabric, rail: str) -> bool:
    """Return whether every node uses its link-local RoCE v2 GID on this rail, with no router between them."""
    subnets = set()
    for node in fabric.nodes.values():
        if (attachment := node.rails.get(rail)) and attachment.port and attachment.address:
            gid = node.nccl.gid(attachment.port)
            if not gid or gid.roce_version != 2 or not gid_address(gid).is_link_local:
                return False
            subnets.add(subnet(attachment.address))
    return len(subnets) == 1


@per_snapshot
def _gid_problems(node: Node) -> dict[str, str | None]:
    return {rail: gid_problem(node.nccl, attachment) for rail, attachment in node.rails.items()}


def _gid(node: Node, attachment: Attachment, works_link_local: bool) -> Iterator[Finding]:
    if problem := _gid_problems(node)[attachment.rail.name]:
        names = culprits(node, _GID_VARIABLES, lambda nccl: not gid_problem(nccl, attachment))
        finding = partial(setting_finding, GID_INVALID, node, names, rail=attachment.rail.name)
        if works_link_local:
            yield finding(f"{problem}; this works only while the rail is a single L2 segment", severity="warning")
        elif attachment.port in node.nccl.ports(node.job):
            yield finding(problem)
        else:
            yield finding(problem, severity="warning", blocks=("verbs",))


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    if not fabric.rdma:
        return
    broken = broken_rails(earlier)
    link_local = {rail.name for rail in fabric.rails if _works_link_local(fabric, rail.name)}
    for node in fabric.nodes.values():
        for rail, attachment in node.rails.items():
            if broken.get(node.name, set()).isdisjoint((None, rail)):
                yield from _gid(node, attachment, rail in link_local)
