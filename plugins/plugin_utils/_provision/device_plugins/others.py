"""Recognise the device plugins that someone else runs, such as NVIDIA's GPU and network operators."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .manifests import Object, is_ours

_NAMES = {"rdma": "rdma-shared-d", "gpu": r"nvidia-(gpu-)?device-plugin|nvidia/k8s-device-plugin"}
_OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"


def other_kind(daemon_set: Object) -> str | None:
    """Return the kind of device plugin that someone else's DaemonSet runs, or None."""
    pod = daemon_set["spec"]["template"]["spec"]
    paths = (volume.get("hostPath", {}).get("path", "") for volume in pod.get("volumes", ()))
    # GPU feature discovery and the MPS daemon have the plugin's image, but do not register with the kubelet.
    if is_ours(daemon_set) or not any(re.search(r"/(kubelet|device-plugins)/?$", path) for path in paths):
        return None
    names = " ".join([daemon_set["metadata"]["name"], *(container["image"] for container in pod["containers"])])
    return next((kind for kind, pattern in _NAMES.items() if re.search(pattern, names)), None)


def node_of(pod: Object) -> str | None:
    """Return the pod's node. Until it is scheduled, a DaemonSet's pod names its node in its affinity."""
    if name := pod["spec"].get("nodeName"):
        return str(name)
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = required.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    return next((str(match["values"][0]) for term in terms for match in term.get("matchFields", ())), None)


def served_nodes(daemon_set: Object, pods: Iterable[Object], nodes: Mapping[str, Object]) -> set[str]:
    uid = daemon_set["metadata"]["uid"]
    own = (pod for pod in pods if any(owner["uid"] == uid for owner in pod["metadata"].get("ownerReferences", ())))
    served = set(filter(None, map(node_of, own)))
    # The GPU operator takes its pod off a node for a while by setting this label to `paused-for-...`.
    if _OPERATOR_LABEL in daemon_set["spec"]["template"]["spec"].get("nodeSelector", {}):
        labels = {name: item["metadata"].get("labels", {}) for name, item in nodes.items()}
        served |= {name for name in nodes if labels[name].get(_OPERATOR_LABEL, "false") != "false"}
    return served
