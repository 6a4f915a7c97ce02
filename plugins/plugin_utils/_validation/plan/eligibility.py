"""Whether a node takes part in a check, and if not, why. The planner and the report share this."""

from __future__ import annotations

from typing import NamedTuple

from ....module_utils._observe.work import HUNG_GPUS
from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names
from ..diagnose.diagnosis import Diagnosis


class CheckOutcome(NamedTuple):
    """A check's status on one node, and the reason for it."""

    status: str
    reason: str


SKIPPED = CheckOutcome("skipped", "left out by fabric_skip_checks")
NO_GPU = CheckOutcome("not_applicable", "no GPU")
NO_GLOO = CheckOutcome("not_applicable", "no torch, so Gloo is not tested")


def blocked_by(code: str) -> CheckOutcome:
    return CheckOutcome("blocked", f"blocked by {code}")


def path_skip_reason(diagnosis: Diagnosis, fabric: Fabric, node: Node, rail: str, check: str) -> CheckOutcome | None:
    return _rail_skip_reason(diagnosis, fabric, node, rail, check) if node.wants(check) else SKIPPED


def _rail_skip_reason(diagnosis: Diagnosis, fabric: Fabric, node: Node, rail: str, check: str) -> CheckOutcome | None:
    place = node.rails[rail]
    if check != "tcp" and not fabric.rdma:
        return CheckOutcome("not_applicable", "the transport is tcp")
    if code := diagnosis.blocker(node.name, check, rail):
        return blocked_by(code)
    if check != "verbs" and not place.address and not place.rail.cidrs:
        return CheckOutcome("not_applicable", "the port has no IP address")
    if (check != "verbs" and not place.address) or (check != "tcp" and not place.port):
        return CheckOutcome("not_run", f"no address or RDMA port on {rail}")
    if check == "verbs" and not any(
        view.rdma.pyverbs or view.rdma.perftest for view in (node.job, node.rdma_tools_view)
    ):
        return CheckOutcome("not_run", "neither pyverbs nor perftest is installed; provision with --tags drivers")
    listening = node.record.listening
    if listening and place.address and (error := listening.errors.get(f"{check} {place.address.ip}")):
        return CheckOutcome("not_run", f"cannot listen on {rail}: {error}")
    return None


def unwanted_load(node: Node, check: str) -> CheckOutcome | None:
    if not node.wants(check):
        return SKIPPED
    return CheckOutcome("skipped", "fabric_load is none") if node.settings.load == "none" else None


def takes_load(node: Node) -> bool:
    return not (unwanted_load(node, "bandwidth") and unwanted_load(node, "allreduce"))


def other_work(node: Node) -> tuple[str, ...]:
    return node.record.became_busy or (node.host.other_work if node.settings.load == "idle" else ())


def _busy(node: Node) -> CheckOutcome | None:
    return CheckOutcome("deferred", f"busy with {join_names(work, most=3)}") if (work := other_work(node)) else None


def bandwidth_skip_reason(diagnosis: Diagnosis, fabric: Fabric, node: Node, rail: str) -> CheckOutcome | None:
    carrier = "verbs" if fabric.rdma else "tcp"
    if outcome := unwanted_load(node, "bandwidth") or _rail_skip_reason(diagnosis, fabric, node, rail, carrier):
        return outcome
    if code := diagnosis.blocker(node.name, "bandwidth", rail):
        return blocked_by(code)
    if fabric.rdma and not (node.rdma_tools_view if fabric.measures_from_host else node.job).rdma.perftest:
        return CheckOutcome("not_run", "perftest is not installed; provision with --tags drivers")
    return _busy(node)


def _missing_software(fabric: Fabric, node: Node, backend: str) -> str | None:
    """Return what the node lacks for its ranks, and how to get it."""
    software, pythons = node.job.software, join_names(node.job.software.pythons_tried)
    otherwise = "name an image that has it" if node.outside else "provision with allreduce_runtime_install=true"
    if backend == "gloo":
        return None if software.torch else f"no torch in {pythons}; set fabric_job_python, or {otherwise}"
    if node.settings.nccl_tests:
        return None
    if node.settings.job_python and software.torch and not software.has_cuda_torch and fabric.gpus_have_cuda_torch:
        return f"the torch in {pythons} was built without CUDA, unlike that of other nodes"
    if software.libnccl or (software.has_cuda_torch and fabric.nccl_tool == "torch"):
        return None
    if software.has_cuda_torch:
        return "its torch has no libnccl of its own to load, and other nodes have no torch with CUDA"
    if software.libnccl_error:
        return software.libnccl_error
    wheel = "" if node.outside else " (allreduce_runtime_requirements=nvidia-nccl-cu12 installs NCCL alone)"
    return f"no libnccl or torch with CUDA in {pythons} or on the system; set fabric_job_python, or {otherwise}{wheel}"


def _needs_no_gloo(fabric: Fabric, node: Node) -> bool:
    """Say whether NCCL alone proves this node. It does not if the job's Python has torch on other nodes."""
    has_partner = len(fabric.gpu_software) > 1 or len(fabric.nodes) == 1
    lost_torch = node.settings.job_python and fabric.gpus_have_torch
    return bool(node.job.software.gpus_visible and not node.job.software.torch and has_partner and not lost_torch)


def allreduce_skip_reason(diagnosis: Diagnosis, fabric: Fabric, node: Node, backend: str) -> CheckOutcome | None:
    software = node.job.software
    if outcome := unwanted_load(node, "allreduce"):
        return outcome
    if backend == "nccl" and not software.gpus_visible and not node.host.gpus.on_bus:
        return NO_GPU
    if backend == "gloo" and _needs_no_gloo(fabric, node):
        return NO_GLOO
    if code := diagnosis.blocker(node.name, "allreduce"):
        return blocked_by(code)
    # GPUs that hang keep load away, but must not turn an incomplete run into a pass.
    hung = backend == "nccl" and not software.gpus_visible and HUNG_GPUS in other_work(node)
    if not hung and (outcome := _busy(node)):
        return outcome
    if backend == "nccl" and not software.gpus_visible:
        return CheckOutcome("not_run", f"there are GPUs on the PCI bus, but {software.gpu_error}")
    if missing := _missing_software(fabric, node, backend):
        return CheckOutcome("not_run", missing)
    driven = len(node.host.gpus.with_driver)
    if backend == "nccl" and software.gpus_visible < driven and "CUDA_VISIBLE_DEVICES" not in node.job.environment:
        return CheckOutcome("not_run", f"the job sees only {software.gpus_visible} of the {driven} GPUs")
    return None
