"""A Kubernetes pod, whose fixes are strategic merge patches of the job's pod template."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from .._cluster.pods import PodView
from .._common.text import join_names
from .._config.manifest import is_gpu
from .._findings.finding import Step
from .context import RDMA_DEVICES, JobContext

_SHM = "/dev/shm"
_RDMA_RESOURCE = re.compile(r"rdma|hca|roce|infiniband|mlnx|mlx|mellanox|sriov|hostdev|efa|(\b|_)ib", re.IGNORECASE)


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

    def request(self, text: str, resource: str, count: int = 1) -> Step:
        """Return a step that requests a device plugin's resource."""
        return self.patch(text, {"resources": {"limits": {resource: count}}})

    def host_network(self) -> Step:
        text = "Give the pod the node's network, and keep the cluster's DNS. Pod Security must be `privileged` for it."
        return self.patch(text, hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")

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

    def rdma_resources(self) -> list[str]:
        """Return the node's resources that seem to be RDMA devices."""
        offered = self.view.node_resources or {}
        return [name for name, count in offered.items() if count and _RDMA_RESOURCE.search(name) and not is_gpu(name)]

    def device(self, text: str, path: str) -> Step:
        if path != RDMA_DEVICES:
            return Step(f"{text} A pod gets {path} from a device plugin or a resource claim, so request that.")
        own, offered = f"rdma/{self.fabric}", self.rdma_resources()
        if self.view.node_resources is None or own in offered:
            return self.request(f"Request the RDMA devices. The role device_plugins offers them as {own}.", own)
        if not offered:
            return self.request("Deploy the RDMA plugin with the role device_plugins, and request its resource.", own)
        others = f" The node also offers {join_names(offered[1:])}." if offered[1:] else ""
        return self.request(f"Request the RDMA devices.{others}", offered[0])

    def shared_memory(self) -> Step:
        text = "Mount memory on /dev/shm. What the job uses of it counts towards the pod's memory limit."
        name = self.view.mounts.get(_SHM, "")
        is_own = self.view.volumes.get(name) == "emptyDir" and list(self.view.mounts.values()).count(name) == 1
        return self._volume(
            text, name if is_own else "shm", _SHM, {"emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}}
        )

    def pass_variable(self, name: str, value: str) -> Step:
        return self.patch(f"Set {name} in the pod.", {"env": [{"name": name, "value": value}]})

    def remove_variable(self, name: str) -> Step:
        return self.patch(f"Remove {name} from the pod.", {"env": [{"name": name, "$patch": "delete"}]})
