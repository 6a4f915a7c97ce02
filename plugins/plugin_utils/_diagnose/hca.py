"""The RDMA ports and GIDs that NCCL will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...module_utils._model.snapshot import Gid, Port
from .._cluster.addresses import network, subnet
from .._cluster.layout import Attachment, Fabric, Node
from .._cluster.nccl import Nccl, gid_address
from .earlier import broken_rails
from .finding import RETRIES_EXCEEDED, Fault, Finding, listing
from .setting_sources import culprits, setting_finding

HCA_SELECTION = Fault(
    "hca-selection",
    check="environment",
    meaning="NCCL_IB_HCA selects no rail, a port off the rails, or other networks than on other nodes. "
    "A warning where the nodes' choices still reach each other: they leave the same or the last rails out, all add a "
    "RoCE port of one subnet that is as fast as the rails, or the variable is unset beside other ports.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see=f"NET/IB : No device found.; {RETRIES_EXCEEDED}",
)
GID_INVALID = Fault(
    "gid-invalid",
    check="environment",
    meaning="The GID that NCCL would use is empty, or on RoCE is link-local, RoCE v1 or of another network. "
    "A warning where it is link-local on every node of one segment, which works.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see="Call to ibv_modify_qp failed with 61 No data available; "
    "Call to ibv_modify_qp failed with 22 Invalid argument",
    blocks=("verbs", "allreduce"),
)


_GID_VARIABLES = ("NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


def _chosen_gid(nccl: Nccl, port: Port) -> Gid | None:
    index = nccl.gid_index(port)
    return next((gid for gid in port.gids if gid.index == index), None)


def _joined_rails(fabric: Fabric) -> set[str]:
    """Return the rails from which another may be reached: those on InfiniBand, behind a router or in one subnet."""
    joined = set()
    for node in fabric.nodes.values():
        routed = {route.interface for route in node.job.network.routes if route.gateway}
        subnets = Counter(subnet(place.address) for place in node.rails.values() if place.address)
        for rail, place in node.rails.items():
            on_infiniband = place.port and place.port.link_layer == "InfiniBand"
            if on_infiniband or (
                place.address and (place.address.interface in routed or subnets[subnet(place.address)] > 1)
            ):
                joined.add(rail)
    return joined


def _networks_differ(nodes: set[Node], joined: set[str]) -> bool:
    """Say whether NCCL will pair ports that cannot reach each other.

    It pairs the nodes' ports in their order, and uses only as many as the node with the fewest has. Where a port off
    the rails comes in that order depends on the release.
    """
    orders, others = set(), set()
    for node in nodes:
        rails = {str(place.port): "joined" if rail in joined else rail for rail, place in node.rails.items()}
        if ports := node.nccl.ports(node.job):
            orders.add(tuple(rails[str(port)] for port in ports if str(port) in rails))
            strays = {name for port in ports if str(port) not in rails for name in port.interfaces}
            addresses = (item for item in node.job.network.addresses if item.interface in strays)
            others.add(frozenset(map(subnet, addresses)))
    longest = max(orders, key=len, default=())
    return len(others) > 1 or any(order != longest[: len(order)] for order in orders)


def _could_be_a_rail(node: Node, stray: Port, rail: Port) -> bool:
    """Say whether a port off the rails is as good as one on them. On InfiniBand, nothing shows whom it reaches."""
    gid = _chosen_gid(node.nccl, stray)
    on_roce = stray.link_layer == rail.link_layer == "Ethernet"
    return bool(
        gid and on_roce and not gid_address(gid).is_link_local and (stray.rate_gbps or 0) >= (rail.rate_gbps or 0)
    )


def _hca(fabric: Fabric, node: Node, networks_differ: bool) -> Iterator[Finding]:
    selected, on_rails = node.nccl.ports(node.job), [place.port for place in node.rails.values() if place.port]
    names = list(map(str, on_rails))
    strays = [port for port in selected if str(port) not in names]
    if not strays and len(selected) >= len(on_rails):
        return
    # Left to itself, NCCL prefers the adapters nearest to each GPU, and may never use the others.
    uses_all = node.nccl.text("NCCL_IB_HCA") or not fabric.on_adapters
    poorer = not all(_could_be_a_rail(node, stray, rail) for stray in strays for rail in on_rails[:1])
    harmful = not selected or (uses_all and (networks_differ or poorer or strays == selected))
    chosen = f"{'' if strays else 'only '}{listing(list(map(str, strays or selected)))}" if selected else "no RDMA port"
    summary = f"NCCL selects {chosen}, and the rails are on {listing(names, most=16)}"
    finding = setting_finding(
        HCA_SELECTION, node, ("NCCL_IB_HCA",), summary, severity="error" if harmful else "warning"
    )
    if harmful and selected and networks_differ:
        crossed = "Other nodes select other networks, so NCCL will pair ports that cannot reach each other."
        finding = replace(finding, evidence=(*finding.evidence, crossed))
    yield finding


def _flaw(gid: Gid, place: Attachment) -> str | None:
    if not place.port or place.port.link_layer != "Ethernet" or not place.address:
        return None
    address, cidrs = gid_address(gid), place.rail.cidrs
    if address.is_link_local:
        return f"link-local ({address})"
    if gid.roce_version == 1:
        return "RoCE v1"
    if gid.interface != place.address.interface or (cidrs and not any(address in network(cidr) for cidr in cidrs)):
        return f"{address} on {gid.interface} and not on the rail"
    return None


def gid_problem(nccl: Nccl, place: Attachment) -> str | None:
    """What is wrong with the GID that NCCL would use on a rail."""
    if not place.port or (place.port.link_layer == "Ethernet" and not place.address):
        return None
    gid = _chosen_gid(nccl, place.port)
    flaw = _flaw(gid, place) if gid else "empty"
    return flaw and f"NCCL will use GID {nccl.gid_index(place.port)} of {place.port}, which is {flaw}"


def _works_link_local(fabric: Fabric, rail: str) -> bool:
    """Say whether every node uses its link-local RoCE v2 GID on this rail, with no router between them."""
    subnets = set()
    for node in fabric.nodes.values():
        if (place := node.rails.get(rail)) and place.port and place.address:
            gid = _chosen_gid(node.nccl, place.port)
            if not gid or gid.roce_version != 2 or not gid_address(gid).is_link_local:
                return False
            subnets.add(subnet(place.address))
    return len(subnets) == 1


def _gid(node: Node, place: Attachment, works_link_local: bool) -> Iterator[Finding]:
    if problem := gid_problem(node.nccl, place):
        names = culprits(node, _GID_VARIABLES, lambda nccl: not gid_problem(nccl, place))
        finding = partial(setting_finding, GID_INVALID, node, names, rail=place.rail.name)
        if works_link_local:
            yield finding(f"{problem}; that works only while the rail is one segment", severity="warning")
        elif place.port in node.nccl.ports(node.job):
            yield finding(problem)
        else:
            yield finding(problem, severity="warning", blocks=("verbs",))


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    if not fabric.rdma:
        return
    broken = broken_rails(earlier)
    # Where the rails are in doubt, a port that looks off them may be on one.
    sound = {node for node in fabric.nodes.values() if node.rails and node.name not in broken and not fabric.unclear}
    networks_differ = _networks_differ(sound, _joined_rails(fabric))
    link_local = {rail.name for rail in fabric.rails if _works_link_local(fabric, rail.name)}
    for node in fabric.nodes.values():
        if node in sound:
            yield from _hca(fabric, node, networks_differ)
        for rail, place in node.rails.items():
            if broken.get(node.name, set()).isdisjoint((None, rail)):
                yield from _gid(node, place, rail in link_local)
