"""Check the GID that NCCL selects against the rail that it should serve."""

from __future__ import annotations

from ...module_utils._model.snapshot import Gid
from .._common.addresses import within
from .nccl import Nccl, gid_address
from .topology import Attachment


def _defect(gid: Gid, attachment: Attachment) -> str | None:
    if not attachment.port or attachment.port.link_layer != "Ethernet" or not attachment.address:
        return None
    address, cidrs = gid_address(gid), attachment.rail.cidrs
    if address.version == 6 and address.is_link_local:
        return f"link-local ({address})"
    if gid.roce_version == 1:
        return "RoCE v1"
    if gid.interface is None:
        return f"{address}, on an interface that the job does not have"
    if gid.interface != attachment.address.interface or (cidrs and not within(str(address), cidrs)):
        return f"{address} on {gid.interface} rather than on the rail"
    return None


def gid_problem(nccl: Nccl, attachment: Attachment) -> str | None:
    """Return what is wrong with the GID that NCCL would use on a rail, or None."""
    if not attachment.port or (attachment.port.link_layer == "Ethernet" and not attachment.address):
        return None
    gid = nccl.gid(attachment.port)
    defect = _defect(gid, attachment) if gid else "empty"
    return defect and f"NCCL will use GID {nccl.gid_index(attachment.port)} of {attachment.port}, which is {defect}"
