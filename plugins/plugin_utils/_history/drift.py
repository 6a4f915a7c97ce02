"""Find the firmware, drivers and settings that changed since the last run."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils._model.gpu_vendors import GPU_VENDORS, VISIBILITY_VARIABLES
from .._cluster.topology import Attachment, Node
from .._report.model import Drift

_VARIABLE = "the variable "
_IN_FILE = "nccl.conf's "


def _rail_facts(node: Node, attachment: Attachment) -> Iterator[tuple[str, object]]:
    interface, port = attachment.interface, attachment.port
    yield "the interface", interface and interface.name
    # Each pod gets another address, and may get another virtual function.
    is_lent = bool(node.record.pod and port and port.physical_function)
    if not node.own_network:
        yield "the address", attachment.address and f"{attachment.address.ip}/{attachment.address.prefix_length}"
    if not is_lent:
        yield "the RDMA port", port
    if interface:
        yield "the MTU", interface.mtu
        if qos := node.host.qos.get(str(port)):
            yield "the list of lossless priorities", " ".join(map(str, qos.lossless_priorities))
    if port:
        yield "the adapter", f"{port.model} {'' if is_lent else port.node_guid}".strip()
        yield "the firmware", port.firmware
        yield "the list of partition keys", " ".join(f"{key:#06x}" for key in sorted(port.pkeys.values()))
        # A port that is down shows its lowest rate.
        if port.state == "ACTIVE" and port.rate_gbps:
            yield "the rate", f"{port.rate_gbps:g} Gb/s"
        if port.pci:
            yield "the PCIe link", f"{port.pci.speed_gts:g} GT/s x{port.pci.width}"


def _node_facts(node: Node) -> Iterator[tuple[str, object]]:
    job, host = node.job, node.host
    yield "the kernel", host.kernel
    yield "the RDMA driver", host.rdma_driver_version
    vendor = GPU_VENDORS[host.gpus.vendor]
    yield f"the {vendor.title} driver", host.gpus.driver_version
    yield "the number of GPUs", len(host.gpus.with_driver)
    yield "nvidia-peermem" if vendor.peermem_module else "peer memory", "loaded" if host.gpus.peermem else "not loaded"
    yield "torch", job.software.torch and job.software.torch.version
    yield "NCCL", job.software.libnccl and job.software.libnccl.version
    if not node.own_network:
        yield "the host name", job.names.hostname
    yield "the job's user", job.user
    for what, limit in (("locked bytes", job.memlock_bytes), ("open files", job.open_files)):
        yield f"the limit on {what}", "unlimited" if limit.soft is None else limit.soft
    for rail, attachment in node.rails.items():
        yield from ((f"{what} on {rail}", value) for what, value in _rail_facts(node, attachment))


def facts_of(node: Node) -> dict[str, str]:
    """Return the node's facts by label. The labels are keys in history.json, so rewording one loses a run's drift."""
    facts = {what: "none" if value in (None, "") else str(value) for what, value in _node_facts(node)}
    # Slurm sets the variables that hide GPUs for each step.
    facts |= {
        _VARIABLE + name: value for name, value in node.job.environment.items() if name not in VISIBILITY_VARIABLES
    }
    for line in node.job.nccl_conf:
        name, _equals, value = line.text.partition("=")
        facts.setdefault(_IN_FILE + name.strip(), value)
    return facts


def _is_variable(what: str) -> bool:
    return what.startswith((_VARIABLE, _IN_FILE))


def drift(node: str, before: dict[str, str], after: dict[str, str]) -> Iterator[Drift]:
    """Yield the facts that changed. A variable may be set or unset; any other missing fact was just unreadable."""
    for what in {**after, **before} if before else ():
        if before.get(what) != after.get(what) and (_is_variable(what) or (what in before and what in after)):
            yield {"node": node, "what": what, "before": before.get(what), "after": after.get(what)}


def updated(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Return the facts to store.

    An unreadable one keeps its old value, so that firmware flashed while a port was missing still shows as drift.
    """
    return {what: value for what, value in before.items() if not _is_variable(what)} | after
