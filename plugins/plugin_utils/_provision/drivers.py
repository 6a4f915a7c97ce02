"""Kernel modules and soft-RoCE devices for each node."""

from __future__ import annotations

from .._cluster.layout import Fabric, Node
from .._cluster.settings import SettingsError
from .plan import Plan, Survey, require_known_rails

_SUPPORTED = ("debian", "rhel")
_USER_SPACE = ("ib_uverbs", "rdma_ucm")
_MODULES = {"soft_roce": ("rdma_rxe",), "roce": ("ib_umad",), "infiniband": ("ib_umad", "ib_ipoib")}


def soft_roce_devices(node: Node) -> dict[str, str]:
    """The name that each rail's device has or will get, by rail."""
    in_use = {port.device for port in node.job.rdma.ports}
    names = {}
    for index, (rail, place) in enumerate(node.rails.items()):
        if place.port:
            names[rail] = place.port.device
        elif place.interface:
            names[rail] = f"rxe_{place.interface.name}" if f"rxe{index}" in in_use else f"rxe{index}"
    return names


def _node(fabric: Fabric, node: Node) -> dict[str, object]:
    if node.host.os_family not in _SUPPORTED:
        raise SettingsError(f"{node.name} runs {node.host.os_family}; rdma_drivers knows the Debian and RHEL families.")
    soft = fabric.transport == "soft_roce"
    hardware = [] if soft else sorted({adapter.module for adapter in node.job.rdma.adapters})
    # The kernel refuses a device on a VLAN; the one on its parent serves it.
    devices = {
        device: place.interface.vlan_parent or place.interface.name
        for rail, device in soft_roce_devices(node).items()
        if soft and (place := node.rails[rail]).interface and (not place.port or place.port.driver == "rxe")
    }
    return {
        "os_family": node.host.os_family,
        "vendor_stack": node.host.vendor_stack,
        "modules": list(_USER_SPACE)
        if node.host.vendor_stack
        else [*hardware, *_USER_SPACE, *_MODULES[fabric.transport]],
        "soft_roce": devices,
        # With a rail's interface unknown just now, the file that makes its device at boot must not lose it.
        "all_rails_found": all(place.interface for place in node.rails.values()),
    }


def plan_drivers(survey: Survey) -> Plan:
    plan = Plan()
    for fabric in survey.fabrics:
        if fabric.transport == "soft_roce":
            require_known_rails(fabric)
        for node in fabric.nodes.values() if fabric.rdma else ():
            plan.hosts[node.name] = _node(fabric, node)
    return plan
