"""What the findings of the lower layers already explain."""

from __future__ import annotations

from collections import defaultdict

from ..._cluster.topology import Attachment, Fabric, Node
from ..._findings.finding import Finding

_BREAKS_A_RAIL = (
    "port-down",
    "subnet-manager-missing",
    "address-missing",
    "rail-missing",
    "rdma-driver-missing",
    "link-layer-mixed",
)


def blamed_for(earlier: list[Finding], *codes: str) -> set[str]:
    """A code's start stands for all that start so."""
    return {host for finding in earlier if finding.code.startswith(codes) for host in finding.hosts}


def broken_rails(earlier: list[Finding]) -> dict[str, set[str | None]]:
    """By node. None stands for all its rails."""
    broken = defaultdict(set)
    for finding in earlier:
        for host in finding.hosts if finding.code in _BREAKS_A_RAIL else ():
            broken[host].add(finding.rail)
    return dict(broken)


def healthy_attachments(fabric: Fabric, rail: str, earlier: list[Finding]) -> dict[Node, Attachment]:
    """The nodes that have no error on this rail so far."""
    broken = {host for finding in earlier if finding.is_error and finding.rail == rail for host in finding.hosts}
    return {node: node.rails[rail] for node in fabric.nodes.values() if node.name not in broken}
