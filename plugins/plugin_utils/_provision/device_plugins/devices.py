"""Which of a node's devices the plugins should offer, and what on the node would keep them from it."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._observe.device_plugins import Function, NodeFacts
from ..._cluster.topology import Node
from ..._common.text import join_names, unique
from .trouble import Trouble

Selectors = dict[str, list[str]]

_FIELDS = {"vendors": "vendor", "deviceIDs": "model", "ifNames": "interface"}
_WITHOUT_RDMA = (
    "Take rdma out of device_plugins_offer for it. A pod can still use the device if it is privileged and mounts "
    "/dev/infiniband."
)


def _rail_devices(node: Node) -> tuple[str, ...]:
    return unique(place.port.device for place in node.rails.values() if place.port)


def _matching(selectors: Selectors, facts: NodeFacts) -> list[Function]:
    """What the plugin takes: any value of a key, for all keys."""
    return [
        function
        for function in facts.functions
        if function.devices and all(getattr(function, _FIELDS[key]) in values for key, values in selectors.items())
    ]


def _out_of_reach(node: Node, facts: NodeFacts, transport: str) -> Trouble | None:
    if transport == "soft_roce" or any(place.port and place.port.driver == "rxe" for place in node.rails.values()):
        cause = "The rails are soft-RoCE, and the RDMA plugin offers only PCI devices."
        return Trouble(node.name, cause, _WITHOUT_RDMA)
    if missing := [rail for rail, place in node.rails.items() if not place.port]:
        cause = f"There is no RDMA device on {join_names(missing)}, so the RDMA plugin cannot be configured."
        return Trouble(node.name, cause, "Run the validation, which says why the device is missing, then this again.")
    on_bus = {device for function in facts.functions for device in function.devices}
    if strays := [device for device in _rail_devices(node) if device not in on_bus]:
        cause = "A rail's device is not a PCI network controller, and the RDMA plugin offers only those."
        return Trouble(node.name, cause, _WITHOUT_RDMA, f"{join_names(strays)}.")
    return None


def select(node: Node, facts: NodeFacts, transport: str) -> Selectors | Trouble:
    """Selectors that match the rails' adapters and no other. The plugin has none for a device's name or address."""
    if trouble := _out_of_reach(node, facts, transport):
        return trouble
    wanted = [function for function in facts.functions if set(function.devices) & set(_rail_devices(node))]
    every = {key: sorted({getattr(function, name) for function in wanted}) for key, name in _FIELDS.items()}
    by_name, by_model = {"ifNames": every["ifNames"]}, {key: every[key] for key in ("vendors", "deviceIDs")}
    # The empty name matches a function that has no interface, until IPoIB is loaded, so it is the last resort.
    for selectors in (by_model, every) if "" in every["ifNames"] else (by_name,):
        if _matching(selectors, facts) == wanted:
            return selectors
    others = [device for function in _matching(every, facts) if function not in wanted for device in function.devices]
    return Trouble(
        node.name,
        "Without IPoIB interfaces, the RDMA plugin cannot tell the rails' adapters from others of the same model.",
        "On the node, run `modprobe ib_ipoib` and have it loaded at boot; the interfaces need no address. "
        "Then run this again.",
        f"{join_names(others)} would be offered too.",
    )


def sibling_ports(node: Node) -> list[str]:
    """Ports that are on no rail and come with a rail's device, because they share its device file."""
    on_rails = {str(place.port) for place in node.rails.values()}
    ports = (port for port in node.job.rdma.ports if port.device in _rail_devices(node) and port.state == "ACTIVE")
    return [str(port) for port in ports if str(port) not in on_rails]


def rdma_obstacles(node: Node, facts: NodeFacts) -> Iterator[Trouble]:
    devices = _rail_devices(node)
    needs = (
        ("uverbs", "ib_uverbs", facts.with_uverbs),
        ("umad", "ib_umad", facts.with_umad),
        ("rdma_cm", "rdma_ucm", devices if facts.rdma_cm else ()),
    )
    for file, module, served in needs:
        if lacking := [device for device in devices if device not in served]:
            yield Trouble(
                node.name,
                f"The RDMA plugin passes over a device that has no {file} file in /dev/infiniband.",
                f"On the node, run `modprobe {module}` and have it loaded at boot. The plugin looks again each minute.",
                f"none for {join_names(lacking)}.",
            )
    if facts.exclusive:
        yield Trouble(
            node.name,
            "RDMA is in exclusive network-namespace mode, in which the RDMA plugin does not start.",
            "On the node, run `rdma system set netns shared`, and take netns_mode=0 out of ib_core's options in "
            "/etc/modprobe.d. If SR-IOV pods need this mode, take rdma out of device_plugins_offer instead.",
        )


def gpu_count(node: Node) -> int:
    return len(node.host.gpus.on_bus) if node.settings.gpus is None else node.settings.gpus


def gpu_obstacles(node: Node) -> Iterator[Trouble]:
    gpus = node.host.gpus
    if gpus.on_bus and not gpus.with_driver:
        cause = "No NVIDIA driver is loaded, so NVIDIA's plugin finds no GPU."
        yield Trouble(node.name, cause, "Install and load the driver on the node, until `nvidia-smi` lists the GPUs.")
