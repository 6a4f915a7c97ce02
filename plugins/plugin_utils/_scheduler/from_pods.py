"""What a run in pods shows of a node, and what it cannot.

A pod has its own image, limits and names, often its own network, and sees none of the node's daemons. A login on the
node sees nothing of the container runtime and the device plugins. So for most faults, only the kind of run that found
one can show that it is gone.
"""

from __future__ import annotations

from collections.abc import Iterable

from .._cluster.pod_snapshot import has_all_gpus
from .._cluster.topology import Node
from .._findings.finding import Finding

IN_PODS, ON_HOST = "in-pods", "on-host"
"""A drain reason lists these among the checks that must pass."""

_OF_HARDWARE = {
    "gpu-missing", "gpu-unhealthy", "nvlink-degraded", "gpudirect-unavailable", "pcie-degraded", "link-degraded",
    "link-layer-mixed", "port-down", "rail-missing", "pkey-mismatch", "efa-device-missing", "efa-driver-missing",
}  # fmt: skip
_OF_THE_NODES_NETWORK = {
    "address-missing", "address-duplicate", "mtu-mismatch", "rails-share-subnet", "bond-degraded",
    "neighbour-table-small", "guid-zero", "route-missing", "route-wrong-device", "neighbour-unresolved",
    "tcp-blocked", "path-mtu", "rdma-unreachable", "verbs-failed", "rdma-cm-failed", "rdma-driver-missing",
    "link-flapping", "packet-loss", "bandwidth-low", "latency-high", "miscabled", "allreduce-failed",
    "allreduce-wrong-result", "allreduce-slow",
}  # fmt: skip
_OF_SPEED = ("bandwidth-low", "latency-high", "allreduce-slow")


def _shared_codes(node: Node) -> set[str]:
    """Return the faults that this pod and a login on its node see alike."""
    return _OF_HARDWARE if node.own_network else _OF_HARDWARE | _OF_THE_NODES_NETWORK


def shares_node(node: Node) -> bool:
    """Return whether the probe's pod leaves GPUs to other pods, whose traffic it cannot see."""
    return bool(node.record.pod) and not has_all_gpus(node.job, node.host)


def may_be_a_neighbours(node: Node, finding: Finding) -> bool:
    return shares_node(node) and finding.code in _OF_SPEED


def needs_pods(node: Node, finding: Finding) -> bool:
    """Return whether only another run in pods can show that the fault is gone."""
    return bool(node.record.pod) and finding.code not in _shared_codes(node)


def visible_codes(node: Node | None) -> set[str] | None:
    """Return the faults of a run on the host that this run would find too, or None if it is on the host itself."""
    return _shared_codes(node) if node and node.record.pod else None


def proved(node: Node, passed: Iterable[str]) -> set[str]:
    """Return the checks that count for the whole node. The faulty GPU may be one that the pod was not given."""
    return {name for name in passed if not (shares_node(node) and name.partition(":")[0] in ("gpu", "allreduce"))}
