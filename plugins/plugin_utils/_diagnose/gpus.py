"""GPUs, and their way to the adapters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .._cluster.layout import Fabric, Node
from .finding import Finding, listing, on_node
from .usual import usual


def _missing(nodes: list[Node]) -> Iterator[Finding]:
    """`nodes` have one model of GPU. Where none has a driver, the all-reduce check says that it could not run."""
    wanted, others = usual({node: len(node.host.gpus.on_bus) for node in nodes})
    any_driver = any(node.host.gpus.with_driver for node in nodes)
    for node in nodes:
        gpus = node.host.gpus
        if len(gpus.on_bus) < wanted:
            summary = f"{node.name} has {len(gpus.on_bus)} GPUs on its PCI bus, where {others} {wanted}."
        elif any_driver and (unbound := [address for address in gpus.on_bus if address not in gpus.with_driver]):
            summary = f"On {node.name}, the NVIDIA driver does not have the GPU at {listing(unbound)}."
        else:
            continue
        text = "Read why the GPU was lost. One that has fallen off the bus needs a power cycle."
        step = on_node(node.name, text, "journalctl", "--dmesg", "--grep", "NVRM")
        yield Finding("gpu-missing", (node.name,), summary, (step,))


def _gpudirect(node: Node) -> Iterator[Finding]:
    gpus = node.host.gpus
    dma_buf = gpus.dma_buf and node.nccl.integer("NCCL_DMABUF_ENABLE", 1)
    if node.nccl.text("NCCL_NET_GDR_LEVEL") in ("LOC", "0"):
        return
    if not gpus.peermem and not dma_buf:
        text = "Load it, and list it in /etc/modules-load.d. To do without, set NCCL_NET_GDR_LEVEL to LOC."
        summary = f"{node.name} has neither nvidia_peermem nor DMA-BUF, so NCCL copies all traffic through the CPU."
        step = on_node(node.name, text, "modprobe", "nvidia_peermem")
        yield Finding("gpudirect-unavailable", (node.name,), summary, (step,))
    elif bridges := gpus.redirecting_bridges:
        text = "Turn ACS off there until the next boot; the BIOS can do it for good. This ends the devices' isolation."
        yield Finding(
            "acs-enabled",
            (node.name,),
            f"On {node.name}, ACS on {listing(bridges)} sends traffic between GPUs and adapters through the CPU.",
            tuple(on_node(node.name, text, "setpci", "-s", bridge, "ECAP_ACS+0x6.w=0000") for bridge in bridges),
            severity="warning",
        )


def rules(fabric: Fabric) -> Iterator[Finding]:
    by_model = defaultdict(list)
    for node in fabric.nodes.values():
        if node.host.gpus.on_bus:
            by_model[node.host.gpus.model].append(node)
    for nodes in by_model.values():
        yield from _missing(nodes)
        for node in (node for node in nodes if node.host.gpus.with_driver):
            if node.host.gpus.needs_fabric_manager:
                text = "Start it. Its version must be the driver's."
                step = on_node(node.name, text, "systemctl", "enable", "--now", "nvidia-fabricmanager")
                summary = f"{node.name} has NVSwitches, and NVIDIA's fabric manager is not running."
                yield Finding("fabric-manager-down", (node.name,), summary, (step,))
            if fabric.transport in ("infiniband", "roce") and not fabric.alone:
                yield from _gpudirect(node)
