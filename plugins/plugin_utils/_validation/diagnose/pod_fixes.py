"""Reword, for a run in pods, the findings of rules that assume the node's own network and software."""

from __future__ import annotations

from dataclasses import replace

from ..._cluster.topology import Fabric
from ..._findings.finding import Finding, Provision, Step
from .efa_software import EFA_DISABLED, LIBFABRIC_LACKS_EFA, OFI_PLUGIN_MISSING
from .gids import GID_INVALID
from .hca import HCA_SELECTION
from .interfaces import IFNAME_INVALID
from .ip_settings import MTU_MISMATCH, RAILS_SHARE_SUBNET
from .links import ADDRESS_DUPLICATE, ADDRESS_MISSING, KEEP_LINKS, PORT_DOWN
from .nccl_links import NCCL_SOCKET_FALLBACK
from .path_causes import NEIGHBOUR_UNRESOLVED, PATH_MTU, TCP_BLOCKED
from .rdma_stack import VERBS_LIBRARY_MISSING, VERBS_PROVIDER_MISSING
from .routes import ROUTE_MISSING, ROUTE_WRONG_DEVICE
from .versions import VERSION_SKEW

_OF_THE_JOB = (
    VERBS_LIBRARY_MISSING,
    VERBS_PROVIDER_MISSING,
    OFI_PLUGIN_MISSING,
    LIBFABRIC_LACKS_EFA,
    EFA_DISABLED,
    VERSION_SKEW,
    IFNAME_INVALID,
    HCA_SELECTION,
    GID_INVALID,
    NCCL_SOCKET_FALLBACK,
)
"""As errors, these come from the image or the pod's variables."""
_OF_ITS_NETWORKS = (ADDRESS_DUPLICATE, ADDRESS_MISSING, RAILS_SHARE_SUBNET, ROUTE_MISSING, ROUTE_WRONG_DEVICE)
"""These come from a network's definition, which all nodes share."""

_DEFINITION = "the network's NetworkAttachmentDefinition"
_ROUTES = f"Add the peers' subnets to the `routes` of the IPAM section in {_DEFINITION}."
_ON_SECONDARY = {
    ADDRESS_DUPLICATE: f"Use an IPAM plugin for the whole cluster, such as whereabouts, in {_DEFINITION}. "
    "host-local hands out the same addresses on every node.",
    ADDRESS_MISSING: f"Add an IPAM section to {_DEFINITION}.",
    RAILS_SHARE_SUBNET: "Give each network a subnet of its own. Or chain the CNI plugins `sbr` and `tuning`, with "
    "arp_ignore=1 and arp_announce=2, in each NetworkAttachmentDefinition.",
    ROUTE_MISSING: _ROUTES,
    ROUTE_WRONG_DEVICE: _ROUTES,
    MTU_MISMATCH: f"Set the MTU of the node's interface from which the pod's is made, and `mtu` in {_DEFINITION}.",
    PORT_DOWN: "Check the link of the node's interface from which the pod's is made: its state, cable and switch port.",
}
_CNI = "Check the CNI plugin's pod on the node, and the node's routes to the other nodes' pods."
_ON_POD_NETWORK = {
    TCP_BLOCKED: "Look for a NetworkPolicy with `kubectl get networkpolicy`: the job's pods must reach each other on "
    "all TCP ports. A service mesh's sidecar may refuse them too. If there is neither, check the CNI plugin's pod on "
    "the node, and that the nodes' firewalls let its tunnel through.",
    PATH_MTU: "Lower the MTU in the CNI plugin's configuration to the nodes' own, less its tunnel's header.",
    MTU_MISMATCH: "Set the MTU in the CNI plugin's configuration on the node. Many plugins derive it from the node's "
    "own interface, so correct that and restart the plugin.",
    **dict.fromkeys((NEIGHBOUR_UNRESOLVED, ROUTE_MISSING, ROUTE_WRONG_DEVICE, PORT_DOWN), _CNI),
    ADDRESS_DUPLICATE: "Give each node a pod subnet of its own in the CNI plugin's configuration.",
}
_NETWORK_TOOLS = ("ip ", "tc ", "sysctl ", "nft ", "iptables", "ip6tables", "timeout 20 rping ")


def _is_for_the_pods_network(step: Step | Provision) -> bool:
    return step is KEEP_LINKS or (isinstance(step, Step) and str(step.command).startswith(_NETWORK_TOOLS))


def _in_the_pod(step: Step | Provision) -> Step | Provision:
    """Return the step without its command if that names the pod's interfaces, which the node does not have."""
    if isinstance(step, Step) and step.command and _is_for_the_pods_network(step):
        return Step(f"{step.text} In a pod on {step.run_on}, and not on the node, that is:  {step.command}")
    return step


def for_pods(fabric: Fabric, finding: Finding) -> Finding:
    """Return the finding with the scope and the steps that it has in a pod. Any other is returned as it is."""
    node = fabric.nodes.get(finding.hosts[0]) if finding.hosts else None
    if not node or not node.record.pod:
        return finding
    if finding.fault in _OF_THE_JOB and finding.is_error:
        return replace(finding, scope="job")
    if not node.own_network:
        return finding
    attachment = node.rails.get(finding.rail or "")
    if finding.fault is PORT_DOWN and attachment and attachment.port and attachment.port.state != "ACTIVE":
        return replace(finding, fix=tuple(map(_in_the_pod, finding.fix)))
    is_primary = attachment and not attachment.port and attachment.address == node.management
    is_beside_rails = finding.fault is TCP_BLOCKED and not (attachment and attachment.address)
    advice = _ON_POD_NETWORK if is_primary or is_beside_rails else _ON_SECONDARY
    if finding.fault not in advice:
        return replace(finding, fix=tuple(map(_in_the_pod, finding.fix)))
    scope = "job" if advice is _ON_SECONDARY and finding.fault in _OF_ITS_NETWORKS else finding.scope
    return replace(finding, fix=(Step(advice[finding.fault]),), scope=scope)
