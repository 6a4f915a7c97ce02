"""What the Kubernetes API says of a node's probe pod. It is saved, so it has no value of a variable."""

from __future__ import annotations

from dataclasses import dataclass, field

NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"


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
    missing_services: tuple[ServiceFault, ...] = ()
    host_network: bool = False
    dns_policy: str = "ClusterFirst"
    privileged: bool = False
    capabilities: tuple[str, ...] = ()
    """Those that the container adds."""
    resources: dict[str, int] = field(default_factory=dict)
    """The devices that the container requests, such as `nvidia.com/gpu`."""
    networks: tuple[str, ...] = ()
    """The secondary networks that it asks Multus for."""
    variables: tuple[str, ...] = ()
    """The names in the container's `env`."""
    mounts: dict[str, str] = field(default_factory=dict)
    """The volume at each of the container's mount paths."""
    volumes: dict[str, str] = field(default_factory=dict)
    """The kind of each volume, such as `emptyDir`."""
    tolerations: str = "[]"
    """Those of the manifest, as JSON. A patch replaces the whole list."""
    node_resources: dict[str, int] | None = None
    """The devices that the node offers, or None if the user may not read Nodes."""
    runtime: str = ""
    """The node's container runtime, such as `containerd`, if the user may read Nodes."""
    attachments: tuple[NetworkAttachment, ...] = ()
    """The secondary networks that the namespace has, as far as the user may read them."""
