"""The RDMA ports that NCCL will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.snapshot import Port
from ..._cluster.nccl import gid_address
from ..._cluster.topology import Fabric, Node, per_fabric
from ..._common.addresses import subnet
from ..._common.text import join_names
from ..._contexts.pod import Pod
from ..._findings.finding import RETRIES_EXCEEDED, Fault, Finding
from .containers import pod_of
from .earlier import broken_rails
from .setting_sources import origin, setting_finding

HCA_SELECTION = Fault(
    "hca-selection",
    check="environment",
    meaning="NCCL_IB_HCA selects no rail, a port off the rails, or other networks than on other nodes. "
    "A warning where the nodes' choices still reach each other: they leave the same or the last rails out, all add a "
    "RoCE port of one subnet that is as fast as the rails, or on hardware they add ports to all the rails.",
    fix="Remove the variable where it is set, and provision with the tag `env`.",
    jobs_see=f"NET/IB : No device found.; {RETRIES_EXCEEDED}",
)


def _joined_rails(fabric: Fabric) -> set[str]:
    """Return the rails from which another may be reached: those on InfiniBand, behind a router or in one subnet."""
    joined = set()
    for node in fabric.nodes.values():
        routed = {route.interface for route in node.job.network.routes if route.gateway}
        subnets = Counter(map(subnet, node.rail_addresses))
        for rail, attachment in node.rails.items():
            address = attachment.address
            if attachment.on_infiniband or (address and (address.interface in routed or subnets[subnet(address)] > 1)):
                joined.add(rail)
    return joined


def _uses_all(fabric: Fabric, node: Node) -> bool:
    """Return whether NCCL uses every port that it selects.

    It takes the HCAs nearest to each GPU. Those are the rails, as long as it may select all of them.
    """
    return not fabric.hardware_rdma or not all(map(node.nccl.selects_port, node.rail_ports.values()))


def _networks_differ(fabric: Fabric, nodes: list[Node]) -> bool:
    """Return whether NCCL will pair ports that cannot reach each other.

    It pairs the nodes' ports in their order, and uses only as many as the node with the fewest has. Where a port off
    the rails comes in that order depends on the release.
    """
    joined, orders, others = _joined_rails(fabric), set(), set()
    for node in nodes:
        rails = {str(attachment.port): "joined" if rail in joined else rail for rail, attachment in node.rails.items()}
        if ports := node.nccl.ports(node.job):
            orders.add(tuple(rails[str(port)] for port in ports if str(port) in rails))
            strays = {name for port in ports if str(port) not in rails for name in port.interfaces}
            addresses = (item for item in node.job.network.addresses if item.interface in strays)
            others.add(frozenset(map(subnet, addresses) if _uses_all(fabric, node) else ()))
    longest = max(orders, key=len, default=())
    return len(others) > 1 or any(order != longest[: len(order)] for order in orders)


def _could_be_a_rail(node: Node, stray: Port, rail: Port) -> bool:
    """Return whether a port off the rails is as good as one on them. On InfiniBand, nothing shows what it reaches."""
    gid = node.nccl.gid(stray)
    on_roce = stray.link_layer == rail.link_layer == "Ethernet"
    as_fast = (stray.rate_gbps or 0) >= (rail.rate_gbps or 0)
    return bool(gid and on_roce and not gid_address(gid).is_link_local and as_fast)


@per_fabric
def _common_ports(fabric: Fabric) -> tuple[str, ...]:
    """Return the rails' ports if all nodes that have every rail give them the same names."""
    own = {tuple(map(str, node.rail_ports.values())) for node in fabric.nodes.values()}
    whole = [names for names in own if len(names) == len(fabric.rails)]
    return whole[0] if len(whole) == 1 else ()


def _in_pod(fabric: Fabric, node: Node, pod: Pod, finding: Finding, strays: list[Port]) -> Finding:
    """Return the finding with a fix that suits every pod. Virtual functions have other names in each."""
    parents = {port.physical_function for port in node.rail_ports.values()} - {""}
    if not parents:
        names = _common_ports(fabric)
        return replace(finding, fix=(pod.pass_variable("NCCL_IB_HCA", f"={','.join(names)}"),)) if names else finding
    siblings = [port for port in strays if {port.device, port.physical_function} & parents]
    if not (pod.view.privileged and siblings):
        removal = origin(node, "NCCL_IB_HCA")[1] if "NCCL_IB_HCA" in node.nccl.settings else ()
        return replace(finding, fix=tuple(removal) or finding.fix)
    # They are as near to the GPUs as the pod's own, so NCCL uses them too.
    fails = node.own_network and any(port.link_layer == "Ethernet" for port in siblings)
    evidence = (*finding.evidence, "A privileged pod can open the other functions of its NICs too.")
    return replace(
        finding, fix=(pod.unprivileged(),), evidence=evidence, severity="error" if fails else finding.severity
    )


def _hca(fabric: Fabric, node: Node, networks_differ: bool) -> Iterator[Finding]:
    selected, on_rails = node.nccl.ports(node.job), list(node.rail_ports.values())
    names = list(map(str, on_rails))
    strays = [port for port in selected if str(port) not in names]
    if not strays and len(selected) >= len(on_rails):
        return
    poorer = not all(_could_be_a_rail(node, stray, rail) for stray in strays for rail in on_rails[:1])
    harmful = not selected or (_uses_all(fabric, node) and (networks_differ or poorer or strays == selected))
    listed = join_names(list(map(str, strays or selected)))
    chosen = f"{'' if strays else 'only '}{listed}" if selected else "no RDMA port"
    summary = f"NCCL selects {chosen}, but the rails are on {join_names(names, most=16)}"
    severity = "error" if harmful else "warning"
    finding = setting_finding(HCA_SELECTION, node, ("NCCL_IB_HCA",), summary, severity=severity)
    if harmful and selected and networks_differ:
        crossed = "Other nodes select other networks, so NCCL will pair ports that cannot reach each other."
        finding = replace(finding, evidence=(*finding.evidence, crossed))
    yield _in_pod(fabric, node, pod, finding, strays) if (pod := pod_of(node)) else finding


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    # If the rails are ambiguous, a port that looks off them may be on one.
    if not fabric.rdma or fabric.rail_ambiguity:
        return
    broken = broken_rails(earlier)
    nodes = [node for node in fabric.nodes.values() if node.rails and node.name not in broken]
    networks_differ = _networks_differ(fabric, nodes)
    for node in nodes:
        yield from _hca(fabric, node, networks_differ)
