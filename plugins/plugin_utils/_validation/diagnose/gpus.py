"""GPUs, and their PCIe path to the NICs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ....module_utils._model.gpu_vendors import GPU_VENDORS
from ..._cluster.topology import Fabric, Node
from ..._common.text import grouped, join_names
from ..._findings.finding import Fault, Finding, Provision, Severity, on_node
from .majority import majority
from .peer_memory import without_peer_memory

GPU_MISSING = Fault(
    "gpu-missing",
    meaning="The node has fewer GPUs than `fabric_gpus` or than most nodes of its kind, "
    "or the driver is not bound to some. "
    "A warning where it has none, `fabric_gpus` is unset and the kernel log tells of no GPU.",
    fix="Read the driver's messages; a GPU that fell off the bus needs a power cycle.",
    jobs_see="CUDA error: invalid device ordinal",
)
GPUDIRECT_UNAVAILABLE = Fault(
    "gpudirect-unavailable",
    meaning="The node has GPUs and RDMA NICs, but neither peer memory nor DMA-BUF.",
    fix="Load nvidia_peermem; the role `gpudirect` keeps it loaded. AMD GPUs need the NIC vendor's RDMA stack, "
    "or NCCL_DMABUF_ENABLE=1.",
    jobs_see="GPU Direct RDMA Disabled for HCA",
    blocks=(),
)
ACS_ENABLED = Fault(
    "acs-enabled",
    meaning="PCIe ACS redirects traffic between a GPU and a NIC. A warning until GPU traffic suffers there.",
    fix="Turn ACS off on those bridges; the role `gpudirect` can do so at every boot.",
    jobs_see="with status=IBV_WC_LOC_PROT_ERR(4)",
)
FABRIC_MANAGER_DOWN = Fault(
    "fabric-manager-down",
    meaning="The node has NVSwitches, and NVIDIA's fabric manager is not running.",
    fix="Start nvidia-fabricmanager; the role `gpudirect` installs the driver's version of it.",
    jobs_see="Error 802: system not yet initialized",
)


def _driver_messages(node: Node) -> tuple[str, ...]:
    """Return what the driver has logged about the GPUs that it no longer has."""
    events = node.host.gpu_health.events if node.host.gpu_health else ()
    return tuple(event.text for event in events if event.address not in node.host.gpus.with_driver)[-3:]


def _missing(nodes: list[Node]) -> Iterator[Finding]:
    """Report missing GPUs.

    `nodes` have the same number of NICs, so they count as one kind of machine unless their GPU models differ.
    """
    models = {node: node.host.gpus.model for node in nodes}
    common_model = majority(models)[0]
    counts: dict[str, dict[Node, int]] = defaultdict(dict)
    for node, model in models.items():
        counts[model or common_model][node] = len(node.host.gpus.on_bus or node.host.gpus.unsupported)
    any_driver = any(node.host.gpus.with_driver for node in nodes)
    # A node that has lost all its GPUs does not show whose they were.
    vendors = {node.host.gpus.model: node.host.gpus.vendor for node in nodes}
    for alike in counts.values():
        common = majority(alike)
        for node, count in alike.items():
            gpus, configured = node.host.gpus, node.settings.gpus
            vendor = GPU_VENDORS[vendors[gpus.model or common_model]]
            wanted, others = common if configured is None else (configured, "fabric_gpus says")
            if count < wanted:
                summary = f"{node.name} has {count} GPUs on its PCI bus, but {others} {wanted}."
            elif any_driver and (unbound := [address for address in gpus.on_bus if address not in gpus.with_driver]):
                summary = f"On {node.name}, the {vendor.title} driver is not bound to the GPU at {join_names(unbound)}."
            else:
                continue
            text = (
                "Check the kernel log. A GPU that fell off the bus needs a power cycle. If none is missing, "
                "set fabric_gpus."
            )
            step = on_node(node.name, text, "journalctl", "--dmesg", "--grep", vendor.kernel_log_tag)
            logged = _driver_messages(node)
            severity: Severity = "error" if count or configured or logged else "warning"
            yield GPU_MISSING.on(node.name, summary, step, evidence=logged, severity=severity)


def _permanent_fix(*variables: str, more: str = "") -> Provision:
    settings = ("gpudirect_enabled=true", *variables)
    lines = join_names([f"`{setting.replace('=', ': ')}`" for setting in settings])
    text = f"This makes it permanent. Keep {lines} in the cluster's variables.{more}"
    return Provision(text, "gpu", variable=" ".join(settings))


def _gpudirect(node: Node) -> Iterator[Finding]:
    gpus, vendor = node.host.gpus, GPU_VENDORS[node.host.gpus.vendor]
    if not node.nccl.wants_gpudirect:
        return
    if not node.nccl.gpudirect_methods(gpus) and not vendor.peermem_module:
        yield without_peer_memory(GPUDIRECT_UNAVAILABLE, node)
    elif not node.nccl.gpudirect_methods(gpus):
        text = "Load nvidia_peermem (until the next boot). To run without GPUDirect, set NCCL_NET_GDR_LEVEL to LOC."
        summary = f"{node.name} has neither nvidia_peermem nor DMA-BUF, so NCCL copies all traffic through the CPU."
        step = on_node(node.name, text, "modprobe", "nvidia_peermem")
        # The role would settle for DMA-BUF, which this job has turned off.
        permanent = _permanent_fix("gpudirect_memory=peermem") if gpus.dma_buf else _permanent_fix()
        yield GPUDIRECT_UNAVAILABLE.on(node.name, summary, step, permanent)
    elif bridges := gpus.redirecting_bridges:
        text = "Disable ACS on the bridge (until the next boot). This removes the isolation between its devices."
        now = (on_node(node.name, text, "setpci", "-s", bridge, "ECAP_ACS+0x6.w=0000") for bridge in bridges)
        more = " Where ACS is still on, add the node to gpudirect_change_on."
        permanent = _permanent_fix("gpudirect_clear_acs=true", more=more)
        summary = f"On {node.name}, ACS on {join_names(bridges)} sends traffic between GPUs and NICs through the CPU."
        yield ACS_ENABLED.on(node.name, summary, *now, permanent, severity="warning")


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    kinds = grouped((len(node.job.rdma.adapters), node) for node in fabric.nodes.values())
    for count in sorted(kinds, reverse=True):
        # One node with more NICs is not a separate kind. It may just have a storage NIC.
        if len(kinds[count]) == 1 and (fewer := [other for other in kinds if other < count]):
            kinds[max(fewer)] += kinds.pop(count)
    for nodes in kinds.values():
        yield from _missing(nodes)
    for node in (node for node in fabric.nodes.values() if node.host.gpus.with_driver):
        if node.host.gpus.needs_fabric_manager:
            text = "Start the fabric manager. Its version must match the driver's."
            step = on_node(node.name, text, "systemctl", "enable", "--now", "nvidia-fabricmanager")
            summary = f"{node.name} has NVSwitches, and NVIDIA's fabric manager is not running."
            yield FABRIC_MANAGER_DOWN.on(node.name, summary, step, _permanent_fix())
        if fabric.transport.needs_peer_memory and not fabric.alone:
            yield from _gpudirect(node)
