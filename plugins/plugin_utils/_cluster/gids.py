"""Check the GID that NCCL selects against the rail that it should serve."""

from __future__ import annotations

from ...module_utils._model.snapshot import Gid
from .._common.addresses import network
from .nccl import Nccl, gid_address
from .topology import Attachment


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
    gid = nccl.gid(place.port)
    flaw = _flaw(gid, place) if gid else "empty"
    return flaw and f"NCCL will use GID {nccl.gid_index(place.port)} of {place.port}, which is {flaw}"
