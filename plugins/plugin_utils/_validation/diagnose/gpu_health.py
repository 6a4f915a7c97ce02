"""The health of each node's GPUs and of the links between them. A node gets at most one finding of these."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....module_utils._model.gpu_health import GpuHealth
from ....module_utils._model.gpu_vendors import AMD, NVIDIA
from ..._cluster.topology import Fabric, Node, per_snapshot
from ..._common.text import grouped, unique
from ..._findings.finding import Fault, Finding, Step, on_node
from ..analysis.gpu_symptoms import Action, Source, Symptom, own_symptoms, symptoms
from .earlier import blamed_for
from .gpus import FABRIC_MANAGER_DOWN, GPU_MISSING
from .sharing import evidence_share

GPU_UNHEALTHY = Fault(
    "gpu-unhealthy",
    check="gpu",
    meaning="A GPU has fallen off the bus or hangs, has memory errors or a fatal Xid, is slowed by its hardware, or "
    "has a narrow PCIe link. A warning where jobs can still run on it.",
    fix="Take the vendor's action that the finding gives: reset, reboot, reseat or replace.",
    # Bandwidth is measured from GPU memory where it can be.
    blocks=("bandwidth", "allreduce"),
)
NVLINK_DEGRADED = Fault(
    "nvlink-degraded",
    check="gpu",
    meaning="NVLinks or XGMI links of a GPU are down, or it has not joined the NVLink fabric. "
    "A warning for the bridges of PCIe cards.",
    fix="Reset the GPUs or reboot the node. If the links stay down, have the board reseated or replaced.",
)


class _Guidance(NamedTuple):
    report: str
    """What the vendor's support asks for."""
    reset: tuple[str, ...] = ()
    """The command that resets a GPU and clears its counters. Without one, that takes a reboot."""
    lists_only_wired_links: bool = False


_GUIDANCE = {
    NVIDIA.name: _Guidance("the output of nvidia-bug-report.sh", ("nvidia-smi", "--gpu-reset")),
    AMD.name: _Guidance("the kernel log and the output of `amd-smi metric`", lists_only_wired_links=True),
}


def _label(health: GpuHealth, address: str) -> str:
    gpu = next((gpu for gpu in health.gpus if gpu.address == address), None)
    details = ", ".join(filter(None, [gpu.name, gpu.serial_number and f"serial {gpu.serial_number}"])) if gpu else ""
    return f"the GPU at {address}" + (f" ({details})" if details else "")


def _reboot(node: Node, text: str) -> Step:
    return on_node(node.name, text, "systemctl", "reboot", disruptive=True)


def _restart_fabric(node: Node, health: GpuHealth) -> Step:
    if any(gpu.on_c2c for gpu in health.gpus):
        # The rack's switch trays run the fabric manager.
        return _reboot(node, "Check the fabric manager and this tray's partition on the NVLink switches, then reboot.")
    text = "With no job on the node, restart the fabric manager. If that fails, see /var/log/fabricmanager.log."
    return on_node(node.name, text, "systemctl", "restart", "nvidia-fabricmanager", disruptive=True)


def _step(node: Node, health: GpuHealth, symptom: Symptom) -> Step:
    guidance, gpu = _GUIDANCE[node.host.gpus.vendor], f"the GPU at {symptom.address} on {node.name}"
    again = "If it comes back, have the " + ("board reseated or replaced." if symptom.of_links else "GPU replaced.")
    when = "" if symptom.is_error else "Unless that has been done, plan this for when the node is next idle. "
    if symptom.action is Action.RESTART_FABRIC:
        return _restart_fabric(node, health)
    if symptom.action is Action.RESET and guidance.reset:
        # Both ends of a link must train again.
        which, options = ("GPUs", []) if symptom.of_links else ("GPU", [f"--id={symptom.address}"])
        text = f"{when}Stop all that uses the GPUs, and reset the {which}. If that is refused, reboot. {again}"
        return on_node(node.name, text, *guidance.reset, *options, disruptive=True)
    if symptom.action in (Action.RESET, Action.REBOOT):
        return _reboot(node, f"{when}Reboot the node. {again}")
    part = "the NVLink bridges of" if symptom.of_links else "the board, its riser and its power cables for"
    texts = {
        Action.CHECK_COOLING_AND_POWER: f"Check the fans, the coolant and the power supplies of {node.name}.",
        Action.RESEAT: f"Power the node off, and reseat {part} {gpu}.",
        Action.POWER_CYCLE: f"Power-cycle {node.name}. If it happens again, have the GPU reseated or replaced.",
        Action.REPLACE: f"Replace {gpu}. No reset repairs it. Send the vendor {guidance.report}.",
    }
    return Step(texts[symptom.action], for_admin=True)


def _gravity(symptom: Symptom) -> tuple[bool, bool, Action]:
    """A fault of a GPU comes before one of its links, so that a waiver of the links does not cover it."""
    return symptom.is_error, not (symptom.of_links or symptom.is_request), symptom.action


def _source(node: Node, symptom: Symptom) -> Source:
    """A GPU that a job has made too hot cools down as soon as the node is drained."""
    by_load = symptom.action is Action.CHECK_COOLING_AND_POWER and node.host.other_work
    return Source.UNDER_LOAD if by_load else symptom.source


def _finding(node: Node, health: GpuHealth, found: list[Symptom]) -> Finding:
    """Return the finding for the gravest symptom, with the others as evidence."""
    found = sorted(found, key=_gravity, reverse=True)
    first = found[0]
    grave = [item for item in found if item.is_error == first.is_error]
    own = [item for item in grave if not any(other.action.covers(item.action) for other in grave)]
    lines = unique(
        line
        for item in found
        for line in (f"On {node.name}, {_label(health, item.address)} {item.text}.", *item.evidence)
    )
    finding = (NVLINK_DEGRADED if first.of_links else GPU_UNHEALTHY).on(
        node.name,
        lines[0],
        *unique(_step(node, health, item) for item in own),
        evidence=lines[1:],
        severity="error" if first.is_error else "warning",
    )
    return replace(finding, fails=("gpu", *unique(_source(node, item).value for item in found if item.is_error)))


def _hang(node: Node, health: GpuHealth) -> Finding:
    text = (
        "Reboot the node, by its BMC if this hangs too. If the driver is still slow, check that it keeps the GPUs "
        "initialised (persistence mode). If it hangs again, have the GPU that the kernel log names replaced."
    )
    step = _reboot(node, text)
    evidence = tuple(event.text for event in health.events[-3:])
    summary = f"On {node.name}, the GPUs' driver does not answer: {health.error}."
    return GPU_UNHEALTHY.on(node.name, summary, step, evidence=evidence)


@per_snapshot
def _symptoms(node: Node, health: GpuHealth) -> list[Symptom]:
    return list(symptoms(health, _GUIDANCE[node.host.gpus.vendor].lists_only_wired_links))


def cleared_sources(node: Node, health: GpuHealth) -> set[Source]:
    """Return the sources that this run has read on the node, and that show no error, whichever finding has it."""
    passed = {result.name for result in node.record.site_results if result.outcome == "passed"}
    stood_load = any(check.is_load and check.name in passed for check in node.settings.site_checks)
    was_read = {
        Source.STATE: True,
        Source.LOG: not health.log_error,
        Source.ECC: all(gpu.uncorrectable_errors is not None for gpu in health.gpus),
        Source.LINKS: all(gpu.links_up is not None and not gpu.partitioned for gpu in health.gpus),
        Source.UNDER_LOAD: bool(node.host.other_work) or stood_load,
    }
    errors = (item for item in _symptoms(node, health) if item.is_error)
    failed = {source for item in errors for source in (item.source, _source(node, item))}
    return {source for source in Source if was_read[source]} - failed


def _judge(node: Node, health: GpuHealth, is_missing: bool, is_unmanaged: bool) -> Finding | None:
    found = _symptoms(node, health)
    if is_missing:
        # A lost GPU takes its peers' links with it, and the driver then wants all of them reset.
        found = list(own_symptoms(health))
    elif is_unmanaged:
        found = [item for item in found if not item.of_links]
    if health.timed_out and not is_missing and not any(item.action >= Action.POWER_CYCLE for item in found):
        return _hang(node, health)
    return _finding(node, health, found) if found else None


def _findings(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """Yield each node's first error, or else its first warning, from the readings before and after the load."""
    missing, unmanaged = blamed_for(earlier, GPU_MISSING), blamed_for(earlier, FABRIC_MANAGER_DOWN)
    for name, node in fabric.nodes.items():
        is_missing, is_unmanaged = (name in blamed and node.wants("node") for blamed in (missing, unmanaged))
        judged = ((health, _judge(node, health, is_missing, is_unmanaged)) for health in node.gpu_readings)
        if found := [(health, finding) for health, finding in judged if finding]:
            health, finding = max(found, key=lambda pair: pair[1].is_error)
            when = () if health is node.host.gpu_health else ("This began during the run's load tests.",)
            yield replace(finding, evidence=(*when, *finding.evidence))


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    for alike in grouped(((item.code, item.severity), item) for item in _findings(fabric, earlier)).values():
        yield from (replace(item, evidence=item.evidence[: evidence_share(len(alike))]) for item in alike)
