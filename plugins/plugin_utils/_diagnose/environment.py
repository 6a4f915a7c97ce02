"""What NCCL and Gloo will select, given the job's variables and nccl.conf files."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._model.snapshot import Address, Port
from .._cluster import gloo
from .._cluster.addresses import why_private, within
from .._cluster.layout import Attachment, Fabric, Node
from .._cluster.nccl import Nccl, gid_address
from .finding import Finding, listing, unique
from .setting_sources import setting_finding

_GID_VARIABLES = ("NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


def _interfaces(
    fabric: Fabric, node: Node, library: str, names: tuple[str, ...], used: list[Address]
) -> Iterator[Finding]:
    if fabric.alone:
        return
    on_rails = {place.interface.name for place in node.rails.values() if place.interface}
    for address in used:
        taken = f"{library} will use {address.label} ({address.ip})"
        shared = len(fabric.owners[address.ip]) > 1 and address.interface not in on_rails
        if why := why_private(address) or ("an address that other nodes have too" if shared else None):
            yield setting_finding("ifname-not-fabric", node, names, f"{taken}, which is {why}")
        elif on_rails and not fabric.rdma and address.interface not in on_rails:
            yield setting_finding("ifname-not-fabric", node, names, f"{taken}, which is not a rail", severity="warning")


def _sockets(fabric: Fabric, node: Node) -> Iterator[Finding]:
    present = listing(list(dict.fromkeys(item.label for item in node.job.network.addresses)), most=12)
    names = ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY")
    if used := node.nccl.bootstrap(node.job):
        used += [] if fabric.rdma else node.nccl.socket_addresses(node.job)
        yield from _interfaces(fabric, node, "NCCL", names, list(unique(used)))
    else:
        yield setting_finding("ifname-invalid", node, names, f"NCCL selects none of the interfaces {present}")

    named = gloo.named_interfaces(node.job)
    if unknown := [repr(name) for name, address in named.items() if not address]:
        summary = f"Gloo looks for exactly {listing(unknown)}, and the interfaces with an address are {present}"
        yield setting_finding("ifname-invalid", node, ("GLOO_SOCKET_IFNAME",), summary)
        return
    by_name = gloo.address_by_hostname(node.job)
    fallback = [item for item in node.job.network.addresses if item.ip == by_name and why_private(item) != "loopback"]
    yield from _interfaces(
        fabric, node, "Gloo", ("GLOO_SOCKET_IFNAME",), list(filter(None, named.values())) or fallback
    )


def _hca(node: Node, on_rails: list[Port]) -> Iterator[Finding]:
    selected = node.nccl.ports(node.job)
    strays = [str(port) for port in selected if port not in on_rails]
    if strays or len(selected) < len(on_rails):
        # Left to itself NCCL prefers the ports nearest to each GPU, and a job may mean to use only some rails.
        harmful = not selected or (strays and node.nccl.text("NCCL_IB_HCA"))
        chosen = listing(strays) or (f"only {listing(list(map(str, selected)))}" if selected else "no RDMA port")
        summary = f"NCCL selects {chosen}, and the rails are on {listing(list(map(str, on_rails)), most=16)}"
        yield setting_finding(
            "hca-selection", node, ("NCCL_IB_HCA",), summary, severity="error" if harmful else "warning"
        )


def gid_problem(nccl: Nccl, place: Attachment) -> str | None:
    """What is wrong with the GID that NCCL would use on a RoCE rail."""
    if not place.port or place.port.link_layer != "Ethernet" or not place.address:
        return None
    index = nccl.gid_index(place.port)
    gid = next((gid for gid in place.port.gids if gid.index == index), None)
    chosen = f"NCCL will use GID {index} of {place.port}"
    if not gid:
        return f"{chosen}, which is empty"
    address = gid_address(gid)
    if address.is_link_local:
        return f"{chosen}, which is link-local ({address})"
    if gid.roce_version == 1:
        return f"{chosen}, which is RoCE v1"
    if gid.interface != place.address.interface or (place.rail.cidrs and not within(str(address), place.rail.cidrs)):
        return f"{chosen}, which is {address} on {gid.interface} and not on the rail"
    return None


def _rdma(node: Node, places: list[Attachment]) -> Iterator[Finding]:
    yield from _hca(node, [place.port for place in places if place.port])
    for place in places:
        if problem := gid_problem(node.nccl, place):
            yield setting_finding("gid-invalid", node, _GID_VARIABLES, problem, rail=place.rail.name)


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """A node with a broken rail is passed over: a selector that finds nothing there is only a consequence."""
    lower = (
        "port-down",
        "subnet-manager-missing",
        "address-missing",
        "rail-missing",
        "rdma-driver-missing",
        "link-layer-mixed",
    )
    broken = {host for finding in earlier if finding.code in lower for host in finding.hosts}
    for node in fabric.nodes.values():
        if node.name not in broken:
            yield from _sockets(fabric, node)
            if fabric.rdma and node.rails:
                yield from _rdma(node, list(node.rails.values()))
