"""The check gpu: the GPUs, and the links between them inside a node, are healthy. It sends no traffic."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.gpu_health import GpuHealth
from ....module_utils._model.gpu_vendors import GPU_VENDORS
from ..._cluster.accelerators import runs_on_cpus
from ..._cluster.topology import Node
from ..._common.text import grouped, join_names, unique
from ..check import Check, FabricRun
from ..diagnose import gpu_health, imex
from ..diagnose.diagnosis import Layer
from ..diagnose.gpus import FABRIC_MANAGER_DOWN, GPU_MISSING
from ..eligibility import NO_GPU
from ..tally import CheckOutcome, Tally, blocked_by
from .snapshot import always_eligible

_HIDE_SYMPTOMS = (GPU_MISSING, FABRIC_MANAGER_DOWN)


def _why_unread(node: Node) -> str | None:
    reasons = (_why_incomplete(health, node) for health in node.gpu_readings or [GpuHealth()])
    return next(filter(None, reasons), None)


def _why_incomplete(health: GpuHealth, node: Node) -> str | None:
    gpus, pod = node.host.gpus, node.record.pod
    if not health.gpus and pod and not pod.gpus and gpus.with_driver:
        return "the pod requests no GPU; if jobs use none, set fabric_gpus to 0"
    if not health.gpus:
        return health.error or "no driver reports on the GPUs"
    # In a Slurm step, a cgroup may hide the GPUs that the job was not given.
    given = GPU_VENDORS[gpus.vendor].visible(len(gpus.with_driver), node.job.environment)
    lists_jobs_own = node.job.slurm_job and 0 < len(given) <= len(health.gpus)
    # A pod has those that it requests, and no others. Shares of one GPU count as several in a request.
    lists_jobs_own = lists_jobs_own or bool(pod and not pod.privileged and pod.gpus != len(gpus.with_driver))
    errors = dict.fromkeys(() if lists_jobs_own else gpus.with_driver, "its driver does not list it")
    errors |= {gpu.address: gpu.error for gpu in health.gpus}
    return next(
        (f"the GPU at {address} could not be read: {error}" for address, error in errors.items() if error), None
    )


def _unread_parts(node: Node, health: GpuHealth) -> Iterator[str]:
    if node.record.pod and len(health.gpus) < (total := len(node.host.gpus.with_driver)):
        yield f"the pod has {len(health.gpus)} of the node's {total} GPUs, and the others were not read"
    if node.record.pod and any(gpu.fabric and gpu.fabric.multi_node for gpu in health.gpus):
        yield "a pod cannot see the IMEX daemon, so only the all-reduce tests it"
    if health.log_error:
        yield f"Xid errors and resets are unknown, since the kernel log could not be read ({health.log_error})"
    if any(gpu.uncorrectable_errors is None for gpu in health.gpus):
        yield "a GPU reports no ECC errors, since it has no ECC, that is off, or MIG hides them"
    if health.gpus[1:] and any(gpu.partitioned for gpu in health.gpus):
        yield "the links between the GPUs are not judged, since MIG is on"
    elif health.gpus[1:] and any(gpu.links_up is None for gpu in health.gpus):
        yield "the links between the GPUs could not be read"


def _outcome(node: Node, findings: dict[str, str]) -> CheckOutcome | None:
    """Return why a node has no result. `findings` has the code that stands in for the result of each such node."""
    if code := findings.get(node.name):
        return None if code == gpu_health.GPU_UNHEALTHY.code else blocked_by(code)
    if runs_on_cpus(node) and node.settings.gpus == 0:
        return NO_GPU
    if not (node.host.gpus.on_bus or node.host.gpu_health):
        others = join_names(unique(node.host.gpus.unsupported.values()))
        return CheckOutcome("not_run", f"Railyard cannot read the health of {others}") if others else NO_GPU
    return CheckOutcome("not_run", reason) if (reason := _why_unread(node)) else None


def _count(tally: Tally, run: FabricRun) -> None:
    nodes, faults = run.fabric.nodes, (*_HIDE_SYMPTOMS, gpu_health.GPU_UNHEALTHY)
    errors = (item for item in run.diagnosis.findings if item.is_error and item.fault in faults)
    findings = {host: item.code for item in errors for host in item.hosts}
    outcomes = {name: run.skip_reason("gpu", node) or _outcome(node, findings) for name, node in nodes.items()}
    if not nodes or any(outcome != NO_GPU for outcome in outcomes.values()):
        outcomes |= run.lost("gpu")
    proved = [name for name, outcome in outcomes.items() if not outcome]
    tally.possible += sum(outcome != NO_GPU for outcome in outcomes.values())
    tally.tested += len(proved)
    tally.add(outcomes, set(proved))
    read = {name: nodes[name].gpu_readings for name in proved if not _why_unread(nodes[name])}
    for name, readings in read.items():
        for source in set.intersection(*(gpu_health.cleared_sources(nodes[name], health) for health in readings)):
            tally.passed_parts[source.value].add(name)
    notes = unique(
        (note, name)
        for name, readings in read.items()
        for item in readings
        for note in _unread_parts(nodes[name], item)
    )
    for note, names in grouped(notes).items():
        tally.notes.append(f"{join_names(sorted(names))}: {note}")


GPU = Check(
    "gpu",
    eligibility=always_eligible,
    rounds=(),
    rules=(gpu_health.rules, imex.rules),
    coverage=_count,
    layer=Layer.NODE,
    revision=3,
)
