"""Judge whether each Node advertises what it should, and say why not."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .manifests import NAME_LABEL, NAMESPACE, REVISION, Object, revision
from .others import node_of
from .plan import Expectation, Plan
from .trouble import Trouble

_KUBECTL = f"kubectl -n {NAMESPACE}"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
_ANY_RESOURCE = {"rdma": "rdma/.+", "gpu": r"nvidia\.com/(gpu|mig-).*"}
# A kubelet reports every 10 s. Until it has, the capacity may be that of the plugin from before a change.
SETTLE_S = 12
_RUNTIME_FIX = (
    "On the node, install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure --runtime=containerd "
    "--set-as-default` and restart containerd. Or name a RuntimeClass for it in device_plugins_runtime_class."
)
# What the plugins log as they exit, the cause and the fix. The first that matches counts.
_LAST_WORDS = (
    (
        "incorrect RDMA subsystem network namespace",
        "RDMA is in exclusive network-namespace mode, in which the RDMA plugin does not start.",
        "On the node, run `rdma system set netns shared`.",
    ),
    (
        "can not get RDMA subsystem network namespace",
        "The RDMA plugin gets no answer from the kernel's RDMA subsystem.",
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
        "Make `nvidia-smi` work on the node. After a driver upgrade, that takes a reboot.",
    ),
)


@dataclass(frozen=True)
class Status:
    nodes: dict[str, Object]
    pods: list[Object]
    refusals: dict[str, str] = field(default_factory=dict)


def _condition(item: Object, kind: str) -> Object:
    return next((entry for entry in item.get("status", {}).get("conditions", ()) if entry["type"] == kind), {})


def _quantity(text: str) -> int:
    """The API writes 1000 as 1k."""
    found = re.fullmatch(r"(\d+)([kM]?)", text)
    return int(found[1]) * {"": 1, "k": 1000, "M": 1_000_000}[found[2]] if found else 0


def _count(node: Object, column: str, want: Expectation) -> int | None:
    values = node.get("status", {}).get(column, {})
    pattern = re.escape(want.resource) if want.ours else _ANY_RESOURCE[want.kind]
    names = [name for name in values if re.fullmatch(pattern, name)]
    return sum(_quantity(values[name]) for name in names) if names else None


def _node_trouble(want: Expectation, node: Object | None) -> Trouble | None:
    if not node:
        cause = "The node is not in the Kubernetes cluster."
        fix = "Join it, or if it is there under another name, set device_plugins_node_name."
        return Trouble(want.host, cause, fix, f"no Node has its address or is named {want.node}.")
    if (ready := _condition(node, "Ready")).get("status") != "True":
        fix = "On the node, `journalctl -u kubelet` says why the kubelet is not ready."
        return Trouble(want.host, "The Node is not Ready.", fix, ready.get("message", ""))
    return None


def _container_trouble(want: Expectation, pod: Object) -> Trouble:
    name = pod["metadata"]["name"]
    container: Object = next(iter(pod.get("status", {}).get("containerStatuses", ())), {})
    waiting = container.get("state", {}).get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        return Trouble(
            want.host,
            f"The image {pod['spec']['containers'][0]['image']} cannot be pulled.",
            "Copy it to a registry that the nodes can pull from, and set device_plugins_registry.",
            waiting.get("message", "")[:300],
        )
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not ended:
        fix = f"Raise device_plugins_timeout, or read the events in `{_KUBECTL} describe pod POD`."
        state = " ".join(filter(None, [name, waiting.get("reason"), waiting.get("message", "")[:300]]))
        return Trouble(want.host, f"The pod of {want.plugin} has not started.", fix, state)
    log = ended.get("message", "").strip()
    evidence = f"{name} exited with {ended.get('exitCode')}: " + log.rpartition("\n")[2][-300:]
    for pattern, cause, fix in _LAST_WORDS:
        if re.search(pattern, log):
            return Trouble(want.host, cause, fix, evidence)
    return Trouble(want.host, f"The pod of {want.plugin} exits.", f"Read `{_KUBECTL} logs --previous POD`.", evidence)


def _pod_trouble(want: Expectation, pod: Object | None, current: str, status: Status) -> Trouble | None:
    if not pod and (refusal := status.refusals.get(want.plugin)):
        fix = f"Provide what it asks for, or exempt {want.plugin} from the policy that refuses it."
        return Trouble(want.host, f"The cluster refuses the pods of {want.plugin}: {refusal[:400]}", fix)
    if not pod:
        fix = f"Read `{_KUBECTL} describe daemonset {want.plugin}`, and see that the controller manager runs."
        return Trouble(want.host, f"{want.plugin} has no pod for the node.", fix)
    name = pod["metadata"]["name"]
    if pod["metadata"].get("annotations", {}).get(REVISION) != current or pod["metadata"].get("deletionTimestamp"):
        return Trouble(
            want.host,
            f"The pod of {want.plugin} is still the one from before the change. A rollout halts while a quarter of "
            "the DaemonSet's pods are unavailable, as on nodes that are down.",
            f"Mend those nodes, raise device_plugins_timeout, or restart this one with `{_KUBECTL} delete pod POD`.",
            name,
        )
    if not pod["spec"].get("nodeName"):
        fix = "Remove what the scheduler objects to. If it says nothing, see that it runs."
        evidence = f"{name} {_condition(pod, 'PodScheduled').get('message', '')[:300]}"
        return Trouble(want.host, f"The pod of {want.plugin} is not scheduled.", fix, evidence)
    return None if _condition(pod, "Ready").get("status") == "True" else _container_trouble(want, pod)


def _count_trouble(want: Expectation, node: Object) -> Trouble | None:
    capacity, usable = _count(node, "capacity", want), _count(node, "allocatable", want) or 0
    if usable >= want.at_least:
        return None
    if not want.ours:
        cause = f"The node has no {want.resource} resource. That is left to {want.plugin}, which is not Railyard's."
        fix = f"Mend or remove that plugin. To leave it unchecked, take {want.kind} out of device_plugins_offer."
    elif capacity is None:
        cause = f"The pod of {want.plugin} runs, but has not registered {want.resource} with the kubelet."
        fix = "Read the pod's log. The plugin expects the kubelet's sockets under /var/lib/kubelet."
    elif want.kind == "gpu":
        cause = f"The node offers fewer {want.resource} than it should have, so GPUs are missing or unhealthy."
        fix = "On the node, read `nvidia-smi` and the Xid errors in `dmesg`. If the number is right, set fabric_gpus."
    elif capacity:
        cause = f"The kubelet has lost contact with the plugin that gave it {want.resource}."
        fix = f"Restart the node's pod of {want.plugin} by deleting it."
    else:
        cause = f"The pod of {want.plugin} runs, but its selector matches no device, so {want.resource} is 0."
        fix = (
            "In the pod's log, `error creating new device` says why an adapter was passed over. "
            "If interfaces have been renamed, run this again."
        )
    return Trouble(want.host, cause, fix, f"capacity {capacity or 0}, allocatable {usable}, wanted {want.at_least}.")


def judge(plan: Plan, status: Status) -> list[Trouble]:
    revisions = {name: revision(plugin) for name, plugin in plan.plugins.items()}
    # Where a node has an old pod and a new one, the new one counts.
    in_order = sorted(status.pods, key=lambda pod: "deletionTimestamp" not in pod["metadata"])
    pods = {(pod["metadata"]["labels"].get(NAME_LABEL), node_of(pod)): pod for pod in in_order}
    troubles = []
    for want in plan.expected:
        trouble = _node_trouble(want, status.nodes.get(want.node))
        if want.ours and not trouble:
            trouble = _pod_trouble(want, pods.get((want.plugin, want.node)), revisions[want.plugin], status)
        troubles.append(trouble or _count_trouble(want, status.nodes[want.node]))
    return list(dict.fromkeys(filter(None, troubles)))


def wait_for_capacity(plan: Plan, look: Callable[[], Status], timeout_s: float, settle_s: float) -> Status:
    """The status once all has been well for `settle_s`, or the time is up. No one waits for a Node that is absent."""
    deadline, pause_s = time.monotonic() + timeout_s, 1.0
    well_since = None
    while True:
        status, now = look(), time.monotonic()
        outside = {want.host for want in plan.expected if want.node not in status.nodes}
        well = all(trouble.host in outside for trouble in judge(plan, status))
        well_since = (well_since or now) if well else None
        end = min(deadline, well_since + settle_s) if well_since else deadline
        if now >= end:
            return status
        time.sleep(end - now if well else min(pause_s, end - now))
        pause_s = min(2 * pause_s, 10)
