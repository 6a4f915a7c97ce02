"""Firmware, drivers and settings that are not as the last run saw them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._cluster.topology import Attachment, Node

_VARIABLE = "the variable "
_IN_FILE = "nccl.conf's "
# Slurm sets it for each step.
_FLEETING = ("CUDA_VISIBLE_DEVICES",)


def _on_rail(node: Node, place: Attachment) -> Iterator[tuple[str, object]]:
    interface, port = place.interface, place.port
    yield "the interface", interface and interface.name
    yield "the address", place.address and f"{place.address.ip}/{place.address.prefix_length}"
    yield "the RDMA port", port
    if interface:
        yield "the MTU", interface.mtu
        if qos := node.host.qos.get(str(port)):
            yield "the list of lossless priorities", " ".join(map(str, qos.lossless_priorities))
    if port:
        yield "the adapter", f"{port.model} {port.node_guid}".strip()
        yield "the firmware", port.firmware
        yield "the list of partition keys", " ".join(f"{key:#06x}" for key in sorted(port.pkeys.values()))
        # A port that is down shows its lowest rate.
        if port.state == "ACTIVE" and port.rate_gbps:
            yield "the rate", f"{port.rate_gbps:g} Gb/s"
        if port.pci:
            yield "the PCIe link", f"{port.pci.speed_gts:g} GT/s x{port.pci.width}"


def _of_node(node: Node) -> Iterator[tuple[str, object]]:
    job, host = node.job, node.host
    yield "the kernel", host.kernel
    yield "the RDMA driver", host.rdma_driver_version
    yield "the NVIDIA driver", host.gpus.driver_version
    yield "the number of GPUs", len(host.gpus.with_driver)
    yield "nvidia-peermem", "loaded" if host.gpus.peermem else "not loaded"
    yield "torch", job.software.torch and job.software.torch.version
    yield "NCCL", job.software.libnccl and job.software.libnccl.version
    yield "the host name", job.names.hostname
    yield "the job's user", job.user
    for what, limit in (("locked bytes", job.memlock_bytes), ("open files", job.open_files)):
        yield f"the limit on {what}", "unlimited" if limit.soft is None else limit.soft
    for rail, place in node.rails.items():
        yield from ((f"{what} on {rail}", value) for what, value in _on_rail(node, place))


def facts_of(node: Node) -> dict[str, str]:
    """The words are keys in history.json, so one that is reworded misses one run's drift."""
    facts = {what: "none" if value in (None, "") else str(value) for what, value in _of_node(node)}
    facts |= {_VARIABLE + name: value for name, value in node.job.environment.items() if name not in _FLEETING}
    for line in node.job.nccl_conf:
        name, _equals, value = line.text.partition("=")
        facts.setdefault(_IN_FILE + name.strip(), value)
    return facts


def _is_variable(what: str) -> bool:
    return what.startswith((_VARIABLE, _IN_FILE))


def drift(node: str, before: dict[str, str], after: dict[str, str]) -> Iterator[dict[str, Any]]:
    """A variable may come or go. Any other fact that one side lacks could not be read then."""
    for what in {**after, **before} if before else ():
        if before.get(what) != after.get(what) and (_is_variable(what) or (what in before and what in after)):
            yield {"node": node, "what": what, "before": before.get(what), "after": after.get(what)}


def remembered(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """What could not be read keeps its value, so that firmware flashed while a port was away still shows."""
    return {what: value for what, value in before.items() if not _is_variable(what)} | after
