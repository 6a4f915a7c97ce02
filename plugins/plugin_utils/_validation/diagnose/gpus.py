"""GPUs, and their way to the adapters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names
from ..._findings.finding import Fault, Finding, Provision, Severity, on_node
from .majority import majority

GPU_MISSING = Fault(
    "gpu-missing",
    check="node",
    meaning="The node has fewer GPUs than `fabric_gpus` or than most nodes of its kind, or the driver lacks some. "
    "A warning where it has none and `fabric_gpus` is unset.",
    fix="Read the driver's messages; a GPU that fell off the bus needs a power cycle.",
    jobs_see="CUDA error: invalid device ordinal",
)
GPUDIRECT_UNAVAILABLE = Fault(
    "gpudirect-unavailable",
    check="node",
    meaning="The node has GPUs and RDMA adapters, but neither nvidia_peermem nor DMA-BUF.",
    fix="Load nvidia_peermem; the role `gpudirect` keeps it loaded.",
    jobs_see="GPU Direct RDMA Disabled for HCA",
    blocks=(),
)
ACS_ENABLED = Fault(
    "acs-enabled",
    check="node",
    meaning="PCIe ACS redirects traffic between a GPU and an adapter. A warning until GPU traffic suffers there.",
    fix="Turn ACS off on those bridges; the role `gpudirect` can do so at every boot.",
    jobs_see="with status=IBV_WC_LOC_PROT_ERR(4)",
)
FABRIC_MANAGER_DOWN = Fault(
    "fabric-manager-down",
    check="node",
    meaning="The node has NVSwitches, and NVIDIA's fabric manager is not running.",
    fix="Start nvidia-fabricmanager; the role `gpudirect` installs the driver's version of it.",
    jobs_see="Error 802: system not yet initialized",
)


def _missing(nodes: list[Node]) -> Iterator[Finding]:
    """`nodes` have equally many adapters, and so are taken for one kind of machine unless their GPUs differ."""
    models = {node: node.host.gpus.model for node in nodes}
    usual_model = majority(models)[0]
    counts: dict[str, dict[Node, int]] = defaultdict(dict)
    for node, model in models.items():
        counts[model or usual_model][node] = len(node.host.gpus.on_bus)
    any_driver = any(node.host.gpus.with_driver for node in nodes)
    for alike in counts.values():
        common = majority(alike)
        for node, count in alike.items():
            gpus, stated = node.host.gpus, node.settings.gpus
            wanted, others = common if stated is None else (stated, "fabric_gpus says")
            if count < wanted:
                summary = f"{node.name} has {count} GPUs on its PCI bus, where {others} {wanted}."
            elif any_driver and (unbound := [address for address in gpus.on_bus if address not in gpus.with_driver]):
                summary = f"On {node.name}, the NVIDIA driver does not have the GPU at {join_names(unbound)}."
            else:
                continue
            text = "Read why a GPU was lost; one off the bus needs a power cycle. If none was, set fabric_gpus."
            step = on_node(node.name, text, "journalctl", "--dmesg", "--grep", "NVRM")
            severity: Severity = "error" if count or stated else "warning"
            yield Finding(GPU_MISSING, (node.name,), summary, (step,), severity=severity)


def _for_good(*variables: str, more: str = "") -> Provision:
    settings = ("gpudirect_enabled=true", *variables)
    lines = join_names([f"`{setting.replace('=', ': ')}`" for setting in settings])
    return Provision(f"For good, put {lines} in the inventory.{more}", "gpu", variable=" ".join(settings))


def _gpudirect(node: Node) -> Iterator[Finding]:
    gpus = node.host.gpus
    if not node.nccl.wants_gpudirect:
        return
    if not node.nccl.gpudirect_ways(gpus):
        text = "Load it until the next boot. To do without, set NCCL_NET_GDR_LEVEL to LOC."
        summary = f"{node.name} has neither nvidia_peermem nor DMA-BUF, so NCCL copies all traffic through the CPU."
        step = on_node(node.name, text, "modprobe", "nvidia_peermem")
        # The role would settle for DMA-BUF, which this job has turned off.
        lasting = _for_good("gpudirect_memory=peermem") if gpus.dma_buf else _for_good()
        yield Finding(GPUDIRECT_UNAVAILABLE, (node.name,), summary, (step, lasting))
    elif bridges := gpus.redirecting_bridges:
        text = "Turn ACS off there until the next boot. This ends the devices' isolation."
        now = (on_node(node.name, text, "setpci", "-s", bridge, "ECAP_ACS+0x6.w=0000") for bridge in bridges)
        yield Finding(
            ACS_ENABLED,
            (node.name,),
            f"On {node.name}, ACS on {join_names(bridges)} sends traffic between GPUs and adapters through the CPU.",
            (
                *now,
                _for_good(
                    "gpudirect_clear_acs=true", more=" Where ACS is still on, add the node to gpudirect_change_on."
                ),
            ),
            severity="warning",
        )


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    kinds = defaultdict(list)
    for node in fabric.nodes.values():
        kinds[len(node.job.rdma.adapters)].append(node)
    for count in sorted(kinds, reverse=True):
        # One node with more adapters is not a kind of its own: it has a card for storage, say.
        if len(kinds[count]) == 1 and (fewer := [other for other in kinds if other < count]):
            kinds[max(fewer)] += kinds.pop(count)
    for nodes in kinds.values():
        yield from _missing(nodes)
    for node in (node for node in fabric.nodes.values() if node.host.gpus.with_driver):
        if node.host.gpus.needs_fabric_manager:
            text = "Start it. Its version must be the driver's."
            step = on_node(node.name, text, "systemctl", "enable", "--now", "nvidia-fabricmanager")
            summary = f"{node.name} has NVSwitches, and NVIDIA's fabric manager is not running."
            yield Finding(FABRIC_MANAGER_DOWN, (node.name,), summary, (step, _for_good()))
        if fabric.hardware_rdma and not fabric.alone:
            yield from _gpudirect(node)
