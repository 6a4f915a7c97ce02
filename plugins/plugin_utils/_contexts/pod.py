"""A Kubernetes pod, whose fixes are strategic merge patches of the job's pod template."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._cluster.pods import NetworkAttachment, PodView
from .._common.text import join_names, unique
from .._config.multus import NETWORKS_ANNOTATION, with_networks
from .._config.volumes import SHM
from .._findings.finding import Step
from .context import RDMA_DEVICES, JobContext


@dataclass(frozen=True)
class Pod(JobContext):
    view: PodView
    fabric: str = "fabric"
    """The value of `fabric_name`, after which the role device_plugins names its resource."""

    chooses_user = True

    def patch(self, text: str, container: dict[str, Any] | None = None, **spec: Any) -> Step:
        """Return a step that changes these fields of the job's container, and of the pod's spec."""
        containers = {"containers": [{"name": self.view.container, **container}]} if container else {}
        return Step(text, patch={"spec": {**spec, **containers}})

    def _volume(self, text: str, name: str, path: str, source: dict[str, Any], **mount: Any) -> Step:
        """Return a step that mounts a volume, in place of whatever is at that path."""
        while name in self.view.volumes and name != self.view.mounts.get(path):
            name += "-2"
        volume = {"name": name, **source, **({"$retainKeys": ["name", *source]} if name in self.view.volumes else {})}
        return self.patch(text, {"volumeMounts": [{"name": name, "mountPath": path, **mount}]}, volumes=[volume])

    def _resources(self, counts: dict[str, int]) -> dict[str, Any]:
        """Return the container's fields that request these. A device's request must equal its limit."""
        requests = {name: count for name, count in counts.items() if name in self.view.resources}
        return {"resources": {"limits": counts, **({"requests": requests} if requests else {})}} if counts else {}

    def request(self, text: str, resource: str, count: int = 1) -> Step:
        """Return a step that requests a device plugin's resource."""
        return self.patch(text, self._resources({resource: count}))

    def request_all(self, text: str, resources: Iterable[str]) -> Step:
        return self.patch(text, self._resources(dict.fromkeys(resources, 1)))

    def attach(self, networks: Sequence[NetworkAttachment]) -> Step:
        """Return a step that gives the pod further secondary networks, and the devices that they are made from."""
        view, names = self.view, [item.name for item in networks]
        every = [*(item for name in view.networks for item in view.attachments if item.name == name), *networks]
        functions = [item.resource for item in every if item.takes_function]
        counts = {item.resource: functions.count(item.resource) or 1 for item in networks if item.resource}
        more = {name: count for name, count in counts.items() if count > view.resources.get(name, 0)}
        text = f"Attach the pod to {join_names(unique(names))}{', and request their devices' if more else ''}."
        spec = self.patch(text, self._resources(more)).patch if more else None
        annotations = {NETWORKS_ANNOTATION: with_networks(view.networks_annotation, names)}
        return Step(text, patch={"metadata": {"annotations": annotations}, **(spec or {})})

    def host_network(self) -> Step:
        text = "Give the pod the node's network, and keep the cluster's DNS. Pod Security must be `privileged` for it."
        return self.patch(text, hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")

    def unprivileged(self) -> Step:
        context = {"privileged": False, "capabilities": {"add": list(unique([*self.view.capabilities, "IPC_LOCK"]))}}
        return self.patch(
            "Run the container without privileges. RDMA needs only IPC_LOCK.", {"securityContext": context}
        )

    def cluster_dns(self) -> Step:
        policy = "ClusterFirstWithHostNet" if self.view.host_network else "ClusterFirst"
        return self.patch("Let the pod ask the cluster's DNS.", dnsPolicy=policy)

    def host_name(self) -> Step:
        return self.host_network()

    def hidden_ports(self) -> Step:
        return self.host_network()

    def mount(self, text: str, path: str) -> Step:
        name = re.sub(r"[^a-z0-9]+", "-", path.rpartition("/")[2].lower())
        return self._volume(text, name, path, {"hostPath": {"path": path, "type": "File"}}, readOnly=True)

    def device(self, text: str, path: str) -> Step:
        if path != RDMA_DEVICES:
            return Step(f"{text} A pod gets {path} from a device plugin or a resource claim, so request that.")
        own, offered = f"rdma/{self.fabric}", self.view.shared_resources or self.view.rdma_offered
        if self.view.node_resources is None or own in offered:
            return self.request(f"Request the RDMA devices. The role device_plugins offers them as {own}.", own)
        if not offered:
            return self.request("Deploy the RDMA plugin with the role device_plugins, and request its resource.", own)
        others = f" The node also offers {join_names(offered[1:])}." if offered[1:] else ""
        return self.request(f"Request the RDMA devices.{others}", offered[0])

    def shared_memory(self) -> Step:
        text = "Mount memory on /dev/shm. What the job uses of it counts towards the pod's memory limit."
        name = self.view.mounts.get(SHM, "")
        is_own = self.view.volumes.get(name) == "emptyDir" and list(self.view.mounts.values()).count(name) == 1
        return self._volume(
            text, name if is_own else "shm", SHM, {"emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}}
        )

    def pass_variable(self, name: str, value: str) -> Step:
        return self.patch(f"Set {name} in the pod.", {"env": [{"name": name, "value": value}]})

    def remove_variable(self, name: str) -> Step:
        return self.patch(f"Remove {name} from the pod.", {"env": [{"name": name, "$patch": "delete"}]})
