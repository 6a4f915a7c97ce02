"""The check allreduce, which runs Gloo and NCCL or RCCL on all nodes of a fabric as a job would."""

from __future__ import annotations

from ....module_utils._model.gpu_vendors import GPU_VENDORS, NVIDIA
from ..._cluster.accelerators import common_vendor, has_accelerators, runs_on_cpus, vendor_of
from ..._cluster.topology import Fabric, Node
from ..._common.text import join_names, unique
from ..._common.units import format_busbw
from ..analysis.isolation import FaultIsolation, isolations
from ..check import Check, FabricRun
from ..diagnose import efa_allreduce, nccl_links
from ..diagnose.containers import runtime_of
from ..eligibility import GPUS_UNUSED, NO_GPU, deferral
from ..plan.allreduce import BACKENDS, ROUNDS
from ..tally import CheckOutcome, Tally

_NO_GLOO = CheckOutcome("not_applicable", "no torch, so Gloo is not tested", names_hosts=True)
_LAUNCHER_LINES = 6
_OWNERS = {"job": "the job's", "system": "the system's", "runtime": "allreduce_runtime's"}


def _missing_software(fabric: Fabric, node: Node, backend: str) -> str | None:
    """Return what the node lacks for its ranks, and how to get it."""
    software, pythons = node.job.software, join_names(node.job.software.pythons_tried)
    otherwise = "name an image that has it" if node.in_container else "provision with allreduce_runtime_install=true"
    if backend == "gloo":
        return None if software.torch else f"no torch in {pythons}; set fabric_job_python, or {otherwise}"
    if node.settings.nccl_tests:
        return None
    vendor = vendor_of(node)
    platform, library = vendor.platform, f"lib{vendor.library.lower()}"
    if node.settings.job_python and software.torch and not software.has_cuda_torch:
        if other := software.torch.built_for:
            return f"the torch in {pythons} was built for {GPU_VENDORS[other].platform}, and the GPUs need {platform}"
        if fabric.gpus_have_cuda_torch:
            return f"the torch in {pythons} was built without {platform}, unlike that of other nodes"
    if software.libnccl or (software.has_cuda_torch and fabric.nccl_tool == "torch"):
        return None
    if software.has_cuda_torch:
        return f"its torch has no {library} of its own to load, and other nodes have no torch with {platform}"
    if software.libnccl_error:
        return software.libnccl_error
    if not node.in_container and vendor.wheel:
        otherwise += f" (allreduce_runtime_requirements={vendor.wheel} installs {vendor.library} alone)"
    elif not node.in_container:
        otherwise = f"install {vendor.library} from {platform}'s packages"
    return f"no {library} or torch with {platform} in {pythons} or on the system; set fabric_job_python, or {otherwise}"


def _unusable_accelerators(node: Node) -> str | None:
    """Return why Railyard cannot run ranks on the node's accelerators.

    On a node that also has usable GPUs, `fabric_gpus` says that those are the ones that jobs use.
    """
    software, others = node.job.software, node.host.gpus.unsupported
    if others and (node.settings.gpus is None or not node.host.gpus.on_bus):
        kinds, stated = join_names(unique(others.values())), software.gpus_visible
        way_out = f"set fabric_gpus to {stated} to test {'only the GPUs' if stated else 'the network with Gloo alone'}"
        return f"Railyard cannot run an all-reduce on its accelerators ({kinds}); {way_out}"
    if software.gpus_visible:
        return None
    advice = "if jobs do not use them, set fabric_gpus to 0"
    if node.record.pod and not node.record.pod.gpus:
        advice = f"request them in the manifest, or {advice}"
    elif (container := runtime_of(node)) and (outside := node.on_host.software).gpus_visible:
        advice = f"the container needs the options {container.gpu_options(GPU_VENDORS[outside.vendor])}"
    return f"there are GPUs on the PCI bus, but {software.gpu_error}; {advice}"


def _why_no_ranks_on_gpus(fabric: Fabric, node: Node) -> str | None:
    if reason := _unusable_accelerators(node):
        return reason
    software, vendor, common = node.job.software, vendor_of(node), common_vendor(fabric)
    if common and common is not vendor:
        return f"its {vendor.library} cannot join the {common.library} of other nodes; give it another fabric_name"
    if missing := _missing_software(fabric, node, "nccl"):
        return missing
    driven, pod = len(node.host.gpus.with_driver), node.record.pod
    driven = min(driven, pod.gpus) if pod and not pod.privileged else driven
    if software.gpus_visible < driven and not vendor.visibility_settings(node.job.environment):
        return f"the job sees only {software.gpus_visible} of the {driven} GPUs"
    return None


def _needs_no_gloo(fabric: Fabric, node: Node) -> bool:
    """Return whether NCCL alone proves this node. It does not if the job's Python has torch on other nodes."""
    has_partner = len(fabric.gpu_software) > 1 or len(fabric.nodes) == 1
    lost_torch = node.settings.job_python and fabric.gpus_have_torch
    return bool(node.job.software.gpus_visible and not node.job.software.torch and has_partner and not lost_torch)


def _skip_reason(run: FabricRun, node: Node, backend: str) -> CheckOutcome | None:
    sees_no_gpu = backend == "nccl" and not node.job.software.gpus_visible
    if sees_no_gpu and runs_on_cpus(node):
        return GPUS_UNUSED if has_accelerators(node) else NO_GPU
    if backend == "gloo" and _needs_no_gloo(run.fabric, node):
        return _NO_GLOO
    # GPUs that hang keep load away, but a deferral would turn an incomplete run into a pass.
    hung = sees_no_gpu and (node.host.gpus_hang or node.record.gpus_hang)
    if outcome := run.blocked(node, "allreduce") or (None if hung else deferral(node)):
        return outcome
    fabric = run.fabric
    reason = _why_no_ranks_on_gpus(fabric, node) if backend == "nccl" else _missing_software(fabric, node, backend)
    return CheckOutcome("not_run", reason) if reason else None


def _describe_pass(isolation: FaultIsolation) -> str:
    group, ranks = isolation.fastest, len(isolation.first.ranks)
    parts = [f"{isolation.backend}: correct values on {ranks} rank{'s' if ranks > 1 else ''}"]
    parts += [f"bus bandwidth {format_busbw(group.busbw)}"] if group.busbw else []
    links = [link for _host, rank in group.ranks for link in rank.links if link.between_nodes]
    transports = unique(link.transport + (" with GPUDirect" if link.gpudirect else "") for link in links)
    if not transports and group.members[1:] and any(rank.links for _host, rank in group.ranks):
        parts.append("all by NVLink between the nodes, so NCCL did not try the rails")
    parts += [f"by {join_names(transports)}"] if transports else []
    library = (common_vendor(isolation.fabric) or NVIDIA).library
    libraries = [f"{_OWNERS[item.origin]} {library} {item.version} ({item.path})" for item in isolation.libraries]
    parts += [f"with {join_names(libraries, most=3)}"] if libraries else []
    return ", ".join(parts)


def _not_started(fabric: Fabric, backend: str, isolation: FaultIsolation | None) -> dict[str, CheckOutcome]:
    if isolation and isolation.never_launched:
        rank = isolation.first.stopped[0][1]
        output = " / ".join([str(rank.error), *rank.log[-_LAUNCHER_LINES:]])
        outcome = CheckOutcome("not_run", f"all_reduce_perf did not start: {output}")
        return dict.fromkeys(isolation.first.members, outcome)
    return {
        name: CheckOutcome("not_run", str(rank.error))
        for name, node in fabric.nodes.items()
        for rank in node.record.ranks or ()
        if rank.backend == backend and rank.outcome == "unsupported"
    }


def _count(tally: Tally, run: FabricRun) -> None:
    fabric, lost = run.fabric, run.lost(tally.name)
    found: dict[str, FaultIsolation] = {isolation.backend: isolation for isolation in isolations(fabric)}
    groups = {backend: isolation.first.ranks for backend, isolation in found.items() if not isolation.never_launched}
    tally.possible += len(fabric.nodes) + len(lost)
    tally.tested += len({host for ranks in groups.values() for host, _rank in ranks})
    planned = {backend: run.skip_reasons(tally.name, backend) for backend in BACKENDS}
    for backend in BACKENDS:
        ranks = groups.get(backend, [])
        outcomes = {**planned[backend], **_not_started(fabric, backend, found.get(backend))}
        proved = {host for host, _rank in ranks}
        spans_rdma = backend == "nccl" and fabric.rdma and len(proved) > 1
        logged = {host for host, rank in ranks if rank.links or rank.network == "Socket"}
        for host, rank in ranks:
            if spans_rdma and rank.outcome == "passed" and host not in logged:
                outcomes[host] = CheckOutcome("not_run", "NCCL's log does not say whether it used RDMA")
        if ranks and found[backend].first.passed:
            tally.notes.append(_describe_pass(found[backend]))
        if backend == "gloo":
            tally.add(outcomes | lost, proved)
        elif ranks or outcomes != planned["gloo"]:
            with_gpus = any(not outcome or outcome.status != "not_applicable" for outcome in outcomes.values())
            tally.add(outcomes | (lost if with_gpus else {}), proved, prefix="nccl: ")


ALLREDUCE = Check(
    "allreduce",
    eligibility=_skip_reason,
    rounds=ROUNDS,
    rules=(efa_allreduce.rules, nccl_links.rules),
    coverage=_count,
    is_load=True,
)
