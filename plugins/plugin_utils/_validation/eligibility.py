"""The reasons for leaving a node out that several checks share."""

from __future__ import annotations

from collections.abc import Sized

from .._cluster.routing import why_untestable
from .._cluster.topology import Node
from .._common.text import join_names
from .check import FabricRun
from .tally import CheckOutcome, Tally

NO_GPU = CheckOutcome("not_applicable", "no GPU")
GPUS_UNUSED = CheckOutcome("not_applicable", "fabric_gpus is 0, so the accelerators are not tested", names_hosts=True)


def wrong_transport(run: FabricRun) -> CheckOutcome:
    """Return the outcome of a check that the fabric's transport does not have."""
    return CheckOutcome("not_applicable", f"the transport is {run.fabric.transport}")


def only_allreduce(run: FabricRun) -> CheckOutcome | None:
    """Return the outcome of a measurement on a rail that carries only the bootstrap, and would say nothing of EFA."""
    if not run.fabric.transport.libfabric_provider:
        return None
    return CheckOutcome("not_applicable", f"only the all-reduce measures {run.fabric.transport}")


def unmeasurable_bandwidth(run: FabricRun, node: Node, rail: str) -> CheckOutcome | None:
    """Return `only_allreduce`, which leaves a gap if the rail has a limit that was meant to be tested."""
    wanted = node.rails[rail].rail
    if (outcome := only_allreduce(run)) and (wanted.min_gbps or wanted.max_latency_us):
        advice = "replace its min_gbps and max_latency_us with fabric_min_busbw_gbytes_s"
        return CheckOutcome("not_run", f"{outcome.reason}; {advice}")
    return outcome


def rail_skip_reason(run: FabricRun, node: Node, rail: str, protocol: str) -> CheckOutcome | None:
    """Return why the node cannot send traffic on this rail with the protocol, which is tcp, rdma_cm or verbs."""
    attachment = node.rails[rail]
    if protocol != "tcp" and not run.fabric.rdma:
        return wrong_transport(run)
    if outcome := run.blocked(node, protocol, rail):
        return outcome
    if protocol != "verbs" and not attachment.address and not attachment.rail.cidrs:
        return CheckOutcome("not_applicable", "the port has no IP address")
    if (protocol != "verbs" and not attachment.address) or (protocol != "tcp" and not attachment.port):
        return CheckOutcome("not_run", f"no address or RDMA port on {rail}")
    if run.fabric.rdma and (reason := why_untestable(node, rail, protocol)):
        return CheckOutcome("not_applicable", reason)
    views = (node.job, node.rdma_tools_view)
    if protocol == "verbs" and not any(view.rdma.pyverbs or view.rdma.perftest for view in views):
        advice = "add perftest to the image" if node.record.pod else "provision with --tags drivers"
        return CheckOutcome("not_run", f"neither pyverbs nor perftest is installed; {advice}")
    listening = node.record.listening
    if listening and attachment.address and (error := listening.errors.get(f"{protocol} {attachment.address.ip}")):
        return CheckOutcome("not_run", f"cannot listen on {rail}: {error}")
    return None


def unknown_rails(run: FabricRun) -> CheckOutcome:
    """Return the outcome of a check on a fabric whose rails could not be determined."""
    return CheckOutcome("not_applicable" if run.fabric.alone else "not_run", str(run.fabric.rail_ambiguity))


def count_measured_nodes(tally: Tally, run: FabricRun, measured: Sized) -> None:
    """Complete the tally of a check that measures rail by rail. Without rails, it gives each node the reason."""
    fabric = run.fabric
    if not fabric.rails:
        own = {name: run.switched_off(tally.name, node) or unknown_rails(run) for name, node in fabric.nodes.items()}
        tally.add({**own, **run.lost(tally.name)}, set())
    tally.possible += len(fabric.nodes) + len(fabric.lost)
    tally.tested += len(measured)


def _other_pods(node: Node) -> tuple[str, ...]:
    """Return the pods that have, or may have, the GPUs that the probe's pod leaves."""
    pod = node.record.pod
    if not pod or pod.gpus >= (pod.node_gpus or len(node.host.gpus.on_bus)):
        return ()
    unknown = "any pods that have its other GPUs, which this user cannot list; set fabric_load=all to test beside them"
    return (unknown,) if pod.neighbours is None else pod.neighbours


def other_work(node: Node) -> tuple[str, ...]:
    """Return the work on the node for which load tests are deferred."""
    at_start = (*node.host.other_work, *_other_pods(node)) if node.settings.load == "idle" else ()
    return node.record.became_busy or at_start


def deferral(node: Node) -> CheckOutcome | None:
    return CheckOutcome("deferred", f"busy with {join_names(work, most=3)}") if (work := other_work(node)) else None
