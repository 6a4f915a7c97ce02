"""What the findings of the lower layers already explain."""

from __future__ import annotations

from collections import defaultdict

from ..._findings.finding import Fault, Finding
from .containers import CONTAINER_NETWORK
from .links import ADDRESS_DUPLICATE, ADDRESS_MISSING, PORT_DOWN, RAIL_MISSING, SUBNET_MANAGER_MISSING
from .ports import LINK_LAYER_MIXED
from .rdma_stack import RDMA_DRIVER_MISSING

LINK_FAULTS = (ADDRESS_DUPLICATE, ADDRESS_MISSING, PORT_DOWN, RAIL_MISSING)
"""The faults that leave a node without a usable address on a rail."""

_BREAKS_A_RAIL = (
    PORT_DOWN,
    SUBNET_MANAGER_MISSING,
    ADDRESS_MISSING,
    RAIL_MISSING,
    RDMA_DRIVER_MISSING,
    LINK_LAYER_MIXED,
)


def blamed_for(earlier: list[Finding], *faults: Fault, warnings: bool = False) -> set[str]:
    """Return the hosts that have any of these faults as an error. Only a rule that warns may count `warnings` too."""
    found = (finding for finding in earlier if finding.fault in faults and (warnings or finding.is_error))
    return {host for finding in found for host in finding.hosts}


def broken_rails(earlier: list[Finding]) -> dict[str, set[str | None]]:
    """Return each node's broken rails. None means all of them."""
    broken = defaultdict(set)
    for finding in earlier:
        # Only a pod's has a scope. The settings of another container are judged as if it had the node's network.
        of_pod = finding.fault is CONTAINER_NETWORK and finding.scope
        for host in finding.hosts if finding.fault in _BREAKS_A_RAIL or of_pod else ():
            broken[host].add(finding.rail)
    return dict(broken)
