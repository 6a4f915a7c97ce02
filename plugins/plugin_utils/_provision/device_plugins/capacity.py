"""Check that each Node advertises its resources, and diagnose why it does not."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..._pods.status import condition
from ..._pods.view import devices
from .manifests import NAME_LABEL, NAMESPACE, REVISION, Object, revision
from .others import node_of
from .plan import Expectation, PluginPlan
from .problems import NodeProblem

_KUBECTL = f"kubectl -n {NAMESPACE}"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
_ANY_RESOURCE = {"rdma": "rdma/.+", "gpu": r"nvidia\.com/(gpu|mig-).*"}
# A kubelet reports every 10 s. Until it has, the capacity may be that of the plugin from before a change.
SETTLE_S = 12
_RUNTIME_FIX = (
    "On the node, install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure --runtime=containerd "
    "--set-as-default` and restart containerd. Or name a RuntimeClass for it in device_plugins_runtime_class."
)
_SELINUX_FIX = (
    "If it says `Could not register` and the runtime uses SELinux, set "
    "device_plugins_selinux_type=container_device_plugin_t."
)
# What the plugins log as they exit, the cause and the fix. The first that matches counts.
_EXIT_CAUSES = (
    (
        "incorrect RDMA subsystem network namespace",
        "RDMA is in exclusive network-namespace mode, in which the RDMA plugin does not start.",
        "On the node, run `rdma system set netns shared`.",
    ),
    (
        "can not get RDMA subsystem network namespace",
        "The RDMA plugin gets no response from the kernel's RDMA subsystem.",
        "Load the RDMA modules on the node, as the role rdma_drivers does.",
    ),
    (
        "invalid device discovery strategy|LIBRARY_NOT_FOUND",
        "NVIDIA's plugin does not see the driver's libraries, as happens when nvidia is not the default runtime.",
        _RUNTIME_FIX,
    ),
    (
        "nvml init failed",
        "NVIDIA's plugin cannot talk to the driver.",
        "Make `nvidia-smi` work on the node. After a driver upgrade, reboot the node.",
    ),
)


@dataclass(frozen=True)
class ClusterStatus:
    nodes: dict[str, Object]
    pods: list[Object]
    refusals: dict[str, str] = field(default_factory=dict)


def _counts(node: Object, column: str, expected: Expectation) -> dict[str, int]:
    pattern = re.escape(expected.resource) if expected.ours else _ANY_RESOURCE[expected.kind]
    counts = devices(node.get("status", {}).get(column, {}))
    return {name: count for name, count in counts.items() if re.fullmatch(pattern, name)}


def _count(node: Object, column: str, expected: Expectation) -> int | None:
    return sum(counts.values()) if (counts := _counts(node, column, expected)) else None


def offered_resource(node: Object, expected: Expectation) -> str:
    """Return the name of the resource of which a node that meets the expectation has most."""
    counts = _counts(node, "allocatable", expected)
    return max(counts, key=counts.__getitem__)


def _node_problem(expected: Expectation, node: Object | None) -> NodeProblem | None:
    if not node:
        cause = "The node is not in the Kubernetes cluster."
        fix = "Join it, or if it is there under another name, set device_plugins_node_name."
        return NodeProblem(expected.host, cause, fix, f"no Node has its address or is named {expected.node}.")
    if (ready := condition(node, "Ready")).get("status") != "True":
        fix = "On the node, `journalctl -u kubelet` says why the kubelet is not ready."
        return NodeProblem(expected.host, "The Node is not Ready.", fix, ready.get("message", ""))
    return None


def _container_problem(expected: Expectation, pod: Object) -> NodeProblem:
    name = pod["metadata"]["name"]
    container: Object = next(iter(pod.get("status", {}).get("containerStatuses", ())), {})
    waiting = container.get("state", {}).get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        cause = f"The image {pod['spec']['containers'][0]['image']} cannot be pulled."
        fix = "Copy it to a registry that the nodes can pull from, and set device_plugins_registry."
        return NodeProblem(expected.host, cause, fix, waiting.get("message", "")[:300])
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended:
        fix = f"Raise device_plugins_timeout, or read the events in `{_KUBECTL} describe pod POD`."
        state = " ".join(filter(None, [name, waiting.get("reason"), waiting.get("message", "")[:300]]))
        return NodeProblem(expected.host, f"The pod of {expected.plugin} has not started.", fix, state)
    log = ended.get("message", "").strip()
    evidence = f"{name} exited with {ended.get('exitCode')}: " + log.rpartition("\n")[2][-300:]
    for pattern, cause, fix in _EXIT_CAUSES:
        if re.search(pattern, log):
            return NodeProblem(expected.host, cause, fix, evidence)
    fix = f"Read `{_KUBECTL} logs --previous POD`."
    return NodeProblem(expected.host, f"The pod of {expected.plugin} exits.", fix, evidence)


def _pod_problem(expected: Expectation, pod: Object | None, current: str, status: ClusterStatus) -> NodeProblem | None:
    plugin = expected.plugin
    if not pod and (refusal := status.refusals.get(plugin)):
        fix = f"Provide what it asks for, or exempt {plugin} from the policy that refuses it."
        return NodeProblem(expected.host, f"The cluster refuses the pods of {plugin}: {refusal[:400]}", fix)
    if not pod:
        fix = f"Read `{_KUBECTL} describe daemonset {plugin}`, and check that the controller manager is running."
        return NodeProblem(expected.host, f"{plugin} has no pod for the node.", fix)
    name = pod["metadata"]["name"]
    if pod["metadata"].get("annotations", {}).get(REVISION) != current or pod["metadata"].get("deletionTimestamp"):
        return NodeProblem(
            expected.host,
            f"The pod of {plugin} is still the one from before the change. A rollout halts while a quarter of "
            "the DaemonSet's pods are unavailable, as on nodes that are down.",
            f"Fix those nodes, raise device_plugins_timeout, or restart this one with `{_KUBECTL} delete pod POD`.",
            name,
        )
    if not pod["spec"].get("nodeName"):
        fix = "Resolve the scheduler's message. If there is none, check that the scheduler is running."
        evidence = f"{name} {condition(pod, 'PodScheduled').get('message', '')[:300]}"
        return NodeProblem(expected.host, f"The pod of {plugin} is not scheduled.", fix, evidence)
    return None if condition(pod, "Ready").get("status") == "True" else _container_problem(expected, pod)


def _count_problem(expected: Expectation, node: Object) -> NodeProblem | None:
    capacity, usable = _count(node, "capacity", expected), _count(node, "allocatable", expected) or 0
    if usable >= expected.at_least:
        return None
    if not expected.ours:
        cause = (
            f"The node has no {expected.resource} resource. That is left to {expected.plugin}, which is not Railyard's."
        )
        fix = f"Fix or remove that plugin. To skip this check, remove {expected.kind} from device_plugins_offer."
    elif capacity is None:
        cause = f"The pod of {expected.plugin} runs, but has not registered {expected.resource} with the kubelet."
        fix = "Read the pod's log. The plugin expects the kubelet's sockets under /var/lib/kubelet."
        fix += f" {_SELINUX_FIX}" if expected.kind == "gpu" else ""
    elif expected.kind == "gpu":
        cause = f"The node offers fewer {expected.resource} than it should have, so GPUs are missing or unhealthy."
        fix = "On the node, read `nvidia-smi` and the Xid errors in `dmesg`. If the number is right, set fabric_gpus."
    elif capacity:
        cause = f"The kubelet has lost contact with the plugin that gave it {expected.resource}."
        fix = f"Restart the node's pod of {expected.plugin} by deleting it."
    else:
        cause = f"The pod of {expected.plugin} runs, but its selector matches no device, so {expected.resource} is 0."
        fix = (
            "In the pod's log, `error creating new device` says why a NIC was skipped. "
            "If interfaces have been renamed, run this again."
        )
    evidence = f"capacity {capacity or 0}, allocatable {usable}, wanted {expected.at_least}."
    return NodeProblem(expected.host, cause, fix, evidence)


def check_capacity(plan: PluginPlan, status: ClusterStatus) -> list[NodeProblem]:
    """Return a problem for each expectation that the cluster does not meet."""
    revisions = {name: revision(plugin) for name, plugin in plan.plugins.items()}
    # Where a node has an old pod and a new one, the new one counts.
    in_order = sorted(status.pods, key=lambda pod: "deletionTimestamp" not in pod["metadata"])
    pods = {(pod["metadata"]["labels"].get(NAME_LABEL), node_of(pod)): pod for pod in in_order}
    problems = []
    for expected in plan.expected:
        problem = _node_problem(expected, status.nodes.get(expected.node))
        if expected.ours and not problem:
            pod = pods.get((expected.plugin, expected.node))
            problem = _pod_problem(expected, pod, revisions[expected.plugin], status)
        problems.append(problem or _count_problem(expected, status.nodes[expected.node]))
    return list(dict.fromkeys(filter(None, problems)))


def wait_for_capacity(
    plan: PluginPlan, read_status: Callable[[], ClusterStatus], timeout_s: float, settle_s: float
) -> ClusterStatus:
    """Return the status once it has been healthy for `settle_s`, or at the timeout. Absent Nodes are ignored."""
    deadline, pause_s = time.monotonic() + timeout_s, 1.0
    healthy_since = None
    while True:
        status, now = read_status(), time.monotonic()
        outside = {expected.host for expected in plan.expected if expected.node not in status.nodes}
        healthy = all(problem.host in outside for problem in check_capacity(plan, status))
        healthy_since = (healthy_since or now) if healthy else None
        end = min(deadline, healthy_since + settle_s) if healthy_since else deadline
        if now >= end:
            return status
        time.sleep(end - now if healthy else min(pause_s, end - now))
        pause_s = min(2 * pause_s, 10)
