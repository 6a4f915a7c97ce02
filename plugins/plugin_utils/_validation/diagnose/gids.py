"""The GID that NCCL will use on each rail, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from ..._cluster.gids import gid_problem
from ..._cluster.nccl import gid_address
from ..._cluster.topology import Attachment, Fabric, Node, per_snapshot
from ..._common.addresses import merged, network, subnet
from ..._contexts.pod import Pod
from ..._findings.finding import Fault, Finding, Step
from .containers import pod_of
from .earlier import broken_rails
from .setting_sources import culprits, origin, setting_finding, with_origins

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


_INDEX = "NCCL_IB_GID_INDEX"
_GID_VARIABLES = (_INDEX, "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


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


def _own_range(fabric: Fabric, node: Node) -> str | None:
    """Return the narrowest IPv4 network with all pods' rail addresses, if it has no GID from outside the pod."""
    own = (item for peer in fabric.nodes.values() for item in peer.rail_addresses)
    subnets = [network(cidr) for cidr in merged(map(subnet, own), 4)]
    if not subnets:
        return None
    cover = subnets[0]
    while subnets[-1][-1] not in cover:
        cover = cover.supernet()
    others = (gid for port in node.rail_ports.values() for gid in port.gids if not gid.interface)
    return None if any(gid_address(gid) in cover for gid in others) else str(cover)


def _borrowed(fabric: Fabric, node: Node, pod: Pod, attachment: Attachment) -> Finding:
    """Warn of a GID that belongs to the node or to another pod. The probes use it too, and show whether it works."""
    summary = f"On {node.name}, {_gid_problems(node)[attachment.rail.name]}."
    steps = [*origin(node, _INDEX)[1]] if _INDEX in node.nccl.settings else []
    if not node.nccl.picks_gid:
        steps.append(Step("Use NCCL 2.21.5 or later, which can choose its GID by NCCL_IB_ADDR_RANGE."))
    elif cidr := _own_range(fabric, node):
        steps.append(pod.pass_variable("NCCL_IB_ADDR_RANGE", cidr))
    else:
        text = "Give the pods' networks subnets apart from the node's, and set NCCL_IB_ADDR_RANGE to cover them."
        steps.append(Step(f"{text} Several pods on one node need a virtual function each."))
    evidence = (
        "Traffic then bypasses the pod's network, and stops when that interface goes.",
        *with_origins(node, _INDEX),
    )
    return GID_INVALID.on(node.name, summary, *steps, evidence=evidence, severity="warning", rail=attachment.rail.name)


def _in_shared_table(fabric: Fabric, node: Node, attachment: Attachment) -> Finding | None:
    """Judge the GID of a pod whose interface shares its port, and so the port's table, with the node and other pods."""
    port, pod = attachment.port, pod_of(node)
    if not (pod and node.own_network and attachment.address and port and port.link_layer == "Ethernet"):
        return None
    if port.physical_function or not (gid := node.nccl.gid(port)) or gid_address(gid).is_link_local:
        return None
    if not gid.interface and gid.roce_version == 2:
        return _borrowed(fabric, node, pod, attachment)
    if node.nccl.integer(_INDEX, -1) < 0 or not node.nccl.picks_gid or _gid_problems(node)[attachment.rail.name]:
        return None
    summary = (
        f"{_INDEX} is right only for this pod, since the next one's GID depends on the pods that the node has then"
    )
    return setting_finding(GID_INVALID, node, (_INDEX,), summary, rail=attachment.rail.name, severity="warning")


def _gid(fabric: Fabric, node: Node, attachment: Attachment, works_link_local: bool) -> Iterator[Finding]:
    if shared := _in_shared_table(fabric, node, attachment):
        yield shared
    elif problem := _gid_problems(node)[attachment.rail.name]:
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
                yield from _gid(fabric, node, attachment, rail in link_local)
