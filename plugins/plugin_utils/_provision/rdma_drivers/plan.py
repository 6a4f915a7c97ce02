"""Packages, kernel modules and soft-RoCE devices for each node."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ....module_utils._configure.rdma_drivers.stack import Stack
from ..._cluster.topology import Fabric, Node
from ..._common.errors import SettingsError
from ..._common.text import join_names
from ..plan import Plan, Survey, require_known_rails
from . import doca
from .systems import require_inbox_support

_USER_SPACE = ("ib_uverbs", "rdma_ucm")
_MODULES = {"soft_roce": ("rdma_rxe",), "roce": ("ib_umad",), "infiniband": ("ib_umad", "ib_ipoib")}
_RENAMED_BY_RDMA_CORE = re.compile(r"(ib|roce)[opsxP]\w+")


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


def _soft_roce(node: Node) -> dict[str, str]:
    # The kernel refuses a device on a VLAN; the one on its parent serves it.
    return {
        device: place.interface.vlan_parent or place.interface.name
        for rail, device in soft_roce_devices(node).items()
        if (place := node.rails[rail]).interface and (not place.port or place.port.driver == "rxe")
    }


def _require_soft_roce_rails(fabric: Fabric) -> None:
    """A rail that names its interface gets its device before it has an address."""
    named = {
        name for node in fabric.nodes.values() for name, at in node.rails.items() if at.rail.devices and at.interface
    }
    rails = tuple(replace(rail, cidrs=()) if rail.name in named else rail for rail in fabric.rails)
    require_known_rails(replace(fabric, rails=rails))


def _packages(node: Node, options: dict[str, Any], step: doca.Step) -> list[str]:
    if step.managed:
        return [*step.prerequisites, *options["extra_packages"]]
    if node.host.vendor_stack or options["stack"] == "doca":
        return []
    return [*options["packages"][node.host.os_family], *options["extra_packages"]]


def _naming(node: Node) -> str:
    return "slot" if any(_RENAMED_BY_RDMA_CORE.fullmatch(port.device) for port in node.job.rdma.ports) else "kernel"


def _node(fabric: Fabric, node: Node, options: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    stack: Stack = options["found"]
    family, soft = node.host.os_family, fabric.transport == "soft_roce"
    require_inbox_support(family, stack)
    step = doca.plan_node(fabric, node, options) if options["stack"] == "doca" else doca.Step()
    foreign = node.host.vendor_stack and not step.managed and not stack.repository_text
    missing = [name for name in _packages(node, options, step) if name not in stack.packages]
    # A working stack can do without these, and jobs may be using the libraries that they would upgrade.
    spare = options["packages"][family] if options["stack"] == "inbox" and doca.verbs_work(node) else []
    tools = [name for name in missing if name in spare and name not in options["extra_packages"]]
    hardware = [] if soft else sorted({adapter.module for adapter in node.job.rdma.adapters})
    modules = _USER_SPACE if foreign else (*hardware, *_USER_SPACE, *_MODULES[fabric.transport])
    return {
        "os_family": family,
        "install": bool(missing or step.repository),
        "packages": [name for name in missing if name not in tools],
        "tools": tools,
        "doca": step.managed,
        "doca_repository": step.repository,
        "doca_package": step.package,
        "naming": _naming(node) if "rdma-core" in missing or step.package else None,
        "modules": [*modules, *options["extra_modules"]],
        "soft_roce": _soft_roce(node) if soft else {},
        # With a rail's interface unknown just now, the file that makes its device at boot must not lose it.
        "all_rails_found": all(place.interface for place in node.rails.values()),
    }, step.warnings


def plan_drivers(survey: Survey) -> Plan:
    """Nodes with the same refusal or warning share one line."""
    plan = Plan()
    refusals, warnings, operated = defaultdict(list), defaultdict(list), []
    for fabric in survey.fabrics:
        if fabric.transport == "soft_roce":
            _require_soft_roce_rails(fabric)
        for node in fabric.nodes.values() if fabric.rdma else ():
            options = survey.options[node.name]
            if options["found"].driver_container:
                operated.append(node.name)
                continue
            try:
                plan.hosts[node.name], said = _node(fabric, node, options)
            except SettingsError as error:
                refusals[str(error)].append(node.name)
                continue
            for warning in said:
                warnings[warning].append(node.name)
    if refusals:
        raise SettingsError(" ".join(f"On {join_names(hosts)}: {text}" for text, hosts in refusals.items()))
    plan.warnings += [text.format(hosts=join_names(hosts)) for text, hosts in warnings.items()]
    if operated:
        plan.notes.append(
            f"NVIDIA's driver container manages the drivers of {join_names(operated)}; they are left alone."
        )
    return plan
