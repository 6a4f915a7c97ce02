"""What an RDMA port's links can carry."""

from __future__ import annotations

from .snapshot import Port


def wire_gbps(port: Port) -> float:
    """Return the rate of a port's link, or the sum of its bond's active members. It is 0 if unknown."""
    if not port.bond:
        return port.rate_gbps or 0
    return sum(member.rate_gbps or port.rate_gbps or 0 for member in port.bond.members if member.active)
