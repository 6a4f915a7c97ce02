"""Convert a fabric's plugin to Kubernetes objects, and back.

The objects are the only record of which nodes a plugin serves, so a partial run reads the other nodes from them.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from ....module_utils._observe.device_plugins import OWN_VARIABLE
from ..._common.errors import SettingsError
from ..._config.objects import Object as Object
from .devices import Selectors

NAMESPACE = "kube-system"
KIND_LABEL = "railyard.fabric/device-plugin"
NAME_LABEL = "app.kubernetes.io/name"
REVISION = "railyard.fabric/revision"

_HOSTS, _FORMAT = "railyard.fabric/hosts", "railyard.fabric/format"
# Each claim gets all the rails, so this only bounds the number of containers; a kubelet runs 110 pods by default.
_CLAIMS = 256
_SOCKETS = "/var/lib/kubelet/device-plugins"


@dataclass(frozen=True)
class PluginNode:
    """A Node that runs a plugin, with its configuration file."""

    node: str
    config: str = ""


@dataclass(frozen=True)
class Plugin:
    kind: str
    name: str
    image: str
    runtime_class: str = ""
    members: dict[str, PluginNode] = field(default_factory=dict)
    """The nodes that run it, by inventory name."""
    selinux_type: str = ""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def plugin_name(kind: str, fabric: str) -> str:
    slug = re.sub("[^a-z0-9]+", "-", fabric.lower())[:40].strip("-")
    return f"railyard-{kind}-{slug}" + ("" if slug == fabric else f"-{_digest(fabric)[:6]}")


def default_resource(fabric: str) -> str:
    return re.sub("[^A-Za-z0-9]", "_", fabric)[:63].strip("_") or "fabric"


def rdma_config(resource: str, selectors: Selectors) -> str:
    entry = {"resourcePrefix": "rdma", "resourceName": resource, "rdmaHcaMax": _CLAIMS, "selectors": selectors}
    return json.dumps({"periodicUpdateInterval": 60, "configList": [entry]})


def _configs(plugin: Plugin) -> dict[str, str]:
    return dict(sorted((f"{item.node}.json", item.config) for item in plugin.members.values() if item.config))


def _pod(plugin: Plugin) -> Object:
    container: Object = {
        "name": "plugin",
        "image": plugin.image,
        "env": [{"name": OWN_VARIABLE, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}}],
        # This puts the end of a failed plugin's log into the Pod's status, where the capacity check reads it.
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    # A term on metadata.name takes one value. The hostname label would take a list, but need not be the Node's name.
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in sorted(member.node for member in plugin.members.values())
    ]
    pod: Object = {
        "priorityClassName": "system-node-critical",
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "containers": [container],
    }
    paths = {"device-plugins": _SOCKETS}
    if plugin.kind == "rdma":
        paths |= {"plugins-registry": "/var/lib/kubelet/plugins_registry", "dev": "/dev"}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in paths.items()]
    pod["volumes"] = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    if plugin.kind == "rdma":
        container["command"] = ["/bin/k8s-rdma-shared-dp", f"--config-file=/config/$({OWN_VARIABLE}).json"]
        container["securityContext"] = {"privileged": True}
        container["volumeMounts"].append({"name": "config", "mountPath": "/config", "readOnly": True})
        pod["volumes"].append({"name": "config", "configMap": {"name": plugin.name}})
        pod["hostNetwork"] = True
    else:
        container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    if plugin.selinux_type:
        container["securityContext"]["seLinuxOptions"] = {"type": plugin.selinux_type}
    return pod | ({"runtimeClassName": plugin.runtime_class} if plugin.runtime_class else {})


def revision(plugin: Plugin) -> str:
    """Return a digest for the pod template, so that a new file means new pods.

    The RDMA plugin reads it only at start.
    """
    return _digest([_pod(plugin), _configs(plugin)])[:16]


def as_objects(plugin: Plugin) -> list[Object]:
    def labels() -> dict[str, str]:
        return {NAME_LABEL: plugin.name, KIND_LABEL: plugin.kind}

    def metadata(**more: Any) -> Object:
        return {"name": plugin.name, "namespace": NAMESPACE, "labels": labels(), **more}

    hosts = json.dumps({host: member.node for host, member in plugin.members.items()}, sort_keys=True)
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(), "data": _configs(plugin)}
    daemon_set = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": metadata(annotations={_FORMAT: "1", _HOSTS: hosts}),
        "spec": {
            "selector": {"matchLabels": {NAME_LABEL: plugin.name}},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
            "template": {
                "metadata": {"labels": labels(), "annotations": {REVISION: revision(plugin)}},
                "spec": _pod(plugin),
            },
        },
    }
    return [config_map, daemon_set] if plugin.kind == "rdma" else [daemon_set]


def as_yaml(objects: list[Object]) -> str:
    return yaml.safe_dump_all(objects, explicit_start=True, sort_keys=False, width=1 << 30)


def is_ours(item: Object) -> bool:
    return item["metadata"].get("namespace") == NAMESPACE and KIND_LABEL in (item["metadata"].get("labels") or {})


def _plugin(daemon_set: Object, configs: dict[str, str]) -> Plugin:
    metadata = daemon_set["metadata"]
    try:
        if metadata["annotations"][_FORMAT] != "1":
            raise ValueError
        pod = daemon_set["spec"]["template"]["spec"]
        hosts = json.loads(metadata["annotations"][_HOSTS])
        members = {host: PluginNode(node, configs.get(f"{node}.json", "")) for host, node in hosts.items()}
        image = pod["containers"][0]["image"]
        selinux_type = pod["containers"][0].get("securityContext", {}).get("seLinuxOptions", {}).get("type", "")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise SettingsError(
            f"The DaemonSet {metadata['name']} was edited, or written by a later release, so its nodes are unknown. "
            "Delete it, and run this on all nodes."
        ) from None
    kind, runtime_class = metadata["labels"][KIND_LABEL], pod.get("runtimeClassName", "")
    return Plugin(kind, metadata["name"], image, runtime_class, members, selinux_type)


def from_objects(objects: Iterable[Object]) -> dict[str, Plugin]:
    ours = list(filter(is_ours, objects))
    configs = {item["metadata"]["name"]: item.get("data") or {} for item in ours if item["kind"] == "ConfigMap"}
    plugins = (_plugin(item, configs.get(item["metadata"]["name"], {})) for item in ours if item["kind"] == "DaemonSet")
    return {plugin.name: plugin for plugin in plugins}
