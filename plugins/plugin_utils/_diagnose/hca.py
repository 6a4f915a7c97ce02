"""The RDMA ports and GIDs that NCCL will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._model.snapshot import Gid, Port
from .._cluster.addresses import network
from .._cluster.layout import Attachment, Fabric, Node
from .._cluster.nccl import Nccl, gid_address
from .earlier import broken_rails
from .finding import Fault, Finding, listing
from .setting_sources import culprits, setting_finding

HCA_SELECTION = Fault(
    "hca-selection",
    check="environment",
    meaning="NCCL_IB_HCA selects no port, or one that is not on a rail. "
    "A warning where it leaves a rail out, or is unset beside other active ports.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see="NET/IB : No device found.",
)
GID_INVALID = Fault(
    "gid-invalid",
    check="environment",
    meaning="The GID that NCCL would use is empty, or on RoCE is link-local, RoCE v1 or of another network.",
    fix="Take the setting out where it is made, and provision with the tag `env`.",
    jobs_see="Call to ibv_modify_qp failed with error Invalid argument",
    blocks=("verbs", "allreduce"),
)


_GID_VARIABLES = ("NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


def _hca(node: Node, on_rails: list[Port]) -> Iterator[Finding]:
    selected = node.nccl.ports(node.job)
    names = set(map(str, on_rails))
    strays = [name for name in map(str, selected) if name not in names]
    if strays or len(selected) < len(on_rails):
        # Left to itself NCCL prefers the ports nearest to each GPU, and a job may mean to use only some rails.
        harmful = not selected or (strays and node.nccl.text("NCCL_IB_HCA"))
        chosen = listing(strays) or (f"only {listing(list(map(str, selected)))}" if selected else "no RDMA port")
        summary = f"NCCL selects {chosen}, and the rails are on {listing(list(map(str, on_rails)), most=16)}"
        yield setting_finding(
            HCA_SELECTION, node, ("NCCL_IB_HCA",), summary, severity="error" if harmful else "warning"
        )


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
    index = nccl.gid_index(place.port)
    gid = next((gid for gid in place.port.gids if gid.index == index), None)
    flaw = _flaw(gid, place) if gid else "empty"
    return flaw and f"NCCL will use GID {index} of {place.port}, which is {flaw}"


def _gid(node: Node, place: Attachment) -> Iterator[Finding]:
    if problem := gid_problem(node.nccl, place):
        names = culprits(node, _GID_VARIABLES, lambda nccl: not gid_problem(nccl, place))
        unused = {} if place.port in node.nccl.ports(node.job) else {"severity": "warning", "blocks": ("verbs",)}
        yield setting_finding(GID_INVALID, node, names, problem, rail=place.rail.name, **unused)


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    broken = broken_rails(earlier)
    for node in fabric.nodes.values() if fabric.rdma else ():
        # Where the rails are in doubt, a port that looks off them may be on one.
        if node.rails and node.name not in broken and not fabric.unclear:
            yield from _hca(node, [place.port for place in node.rails.values() if place.port])
        for rail, place in node.rails.items():
            if broken.get(node.name, set()).isdisjoint((None, rail)):
                yield from _gid(node, place)
