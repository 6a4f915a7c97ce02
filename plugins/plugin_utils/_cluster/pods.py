"""What the Kubernetes API says of a node's probe pod. It is saved, so it has no value that may be secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._config.manifest import is_gpu

_RDMA_RESOURCE = re.compile(r"rdma|hca|roce(?!ss)|infiniband|mlnx|mlx|mellanox|sriov|hostdev|(\b|_)(efa|ib)", re.I)


def rdma_resources(resources: Mapping[str, int]) -> list[str]:
    """Return the resources that seem to be RDMA devices. Each site names its own."""
    return [name for name, count in resources.items() if count and _RDMA_RESOURCE.search(name) and not is_gpu(name)]


@dataclass(frozen=True)
class NetworkAttachment:
    """A NetworkAttachmentDefinition, from which Multus gives a pod a further interface."""

    name: str
    plugin: str
    """The CNI plugin, such as `macvlan`, `ipoib` or `sriov`."""
    resource: str = ""
    """The resource that a pod must request with it."""
    master: str = ""
    """The node's interface that it is made from."""
    subnets: tuple[str, ...] = ()
    """Those from which its IPAM plugin takes addresses."""

    @property
    def takes_function(self) -> bool:
        """Whether it moves a PCI function into the pod, of which the pod must request one for each interface."""
        return bool(self.resource) and self.plugin in ("sriov", "ib-sriov", "host-device")

    @property
    def source(self) -> str:
        """What it is made from. Several networks may have the same, as for two tenants."""
        return self.resource if self.takes_function else self.master or self.name

    @property
    def is_infiniband(self) -> bool:
        return self.plugin in ("ipoib", "ib-sriov")

    @property
    def has_rdma(self) -> bool:
        return self.takes_function or self.is_infiniband or bool(rdma_resources({self.resource: 1}))


@dataclass(frozen=True)
class ServiceFault:
    """Why a subdomain of the job's own pods will not resolve."""

    problem: str
    fix: str
    service: str = ""
    """The Service to create as JSON, unless one has that name."""


@dataclass(frozen=True)
class PodView:
    """A probe pod as it was admitted, and what the cluster offers it."""

    name: str
    container: str
    image: str
    service_name: str = ""
    """The name by which its peers find it, through the run's headless Service."""
    job_uses_dns: bool = True
    """Whether the job's own pods find each other by such names."""
    role: str = ""
    """The name of the job's template that it is made from. Templates whose probes are equal have one name."""
    left_out: tuple[str, ...] = ()
    """The parts of the job that it does not test."""
    set_by_command: tuple[str, ...] = ()
    """The network variables that the job's command sets, as NAME=value where the value is plain."""
    missing_services: tuple[ServiceFault, ...] = ()
    host_network: bool = False
    host_pid: bool = False
    node_shm: bool = False
    """Whether the container's /dev/shm is the node's own."""
    dns_policy: str = "ClusterFirst"
    privileged: bool = False
    capabilities: tuple[str, ...] = ()
    """Those that the container adds."""
    resources: dict[str, int] = field(default_factory=dict)
    """The devices that the container requests, such as `nvidia.com/gpu`."""
    networks: tuple[str, ...] = ()
    """The secondary networks that it asks Multus for."""
    networks_annotation: str = ""
    """The text that asks for them. A patch repeats it."""
    variables: tuple[str, ...] = ()
    """The names in the container's `env`."""
    mounts: dict[str, str] = field(default_factory=dict)
    """The volume at each of the container's mount paths."""
    volumes: dict[str, str] = field(default_factory=dict)
    """The kind of each volume, such as `emptyDir`."""
    tolerations: str = "[]"
    """Those of the manifest, as JSON. A patch repeats them."""
    node_resources: dict[str, int] | None = None
    """The devices that the node offers, or None if the user may not read Nodes."""
    fits_node: bool | None = None
    """Whether the node has in all what the pod requests, if the user may read Nodes."""
    neighbours: tuple[str, ...] | None = None
    """The other pods that have GPUs of the node, if they may have any and the user may list them."""
    taints: tuple[str, ...] = ()
    """Those of the node that keep the pod off it, as `key: value`, if the user may read Nodes."""
    runtime: str = ""
    """The node's container runtime, such as `containerd`, if the user may read Nodes."""
    attachments: tuple[NetworkAttachment, ...] = ()
    """The secondary networks that the namespace has, as far as the user may read them."""

    @property
    def gpus(self) -> int:
        """How many GPUs, or shares of one, the container requests."""
        return sum(count for name, count in self.resources.items() if is_gpu(name))

    @property
    def node_gpus(self) -> int:
        """How many the node offers, or 0 if that is not known."""
        return sum(count for name, count in (self.node_resources or {}).items() if is_gpu(name))

    @property
    def rdma_requested(self) -> list[str]:
        of_networks = {item.resource for item in self.attachments if item.takes_function}
        return [name for name in self.resources if name in of_networks or name in rdma_resources(self.resources)]

    @property
    def rdma_offered(self) -> list[str]:
        return rdma_resources(self.node_resources or {})

    @property
    def shared_resources(self) -> list[str]:
        """The node's RDMA resources that are of use without a secondary network."""
        of_networks = {item.resource for item in self.attachments if item.takes_function}
        return [name for name in self.rdma_offered if name not in of_networks and "sriov" not in name]

    def offers(self, network: NetworkAttachment) -> bool:
        """Return whether the node has what a secondary network is made from, as far as that is known."""
        return not network.resource or self.node_resources is None or bool(self.node_resources.get(network.resource))
