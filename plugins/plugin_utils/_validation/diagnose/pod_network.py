"""The networks and the RDMA devices that a pod was not given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.snapshot import Port
from ..._cluster.efa import efa_ports
from ..._cluster.pod_snapshot import has_all_gpus, hides_devices, is_withheld
from ..._cluster.pods import NetworkAttachment
from ..._cluster.topology import Attachment, Fabric, Node, per_fabric
from ..._common.addresses import network, node_local_kind
from ..._common.text import join_names, unique
from ..._config.transports import EFA, INFINIBAND, transport_of
from ..._contexts.context import RDMA_DEVICES
from ..._contexts.pod import Pod
from ..._findings.finding import ALL_TRAFFIC, RDMA_TRAFFIC, Finding, Scope, Step
from .containers import CONTAINER_NETWORK, pod_of
from .rdma_stack import RDMA_DEVICE_ACCESS

_EFA_RESOURCE = "vpc.amazonaws.com/efa"
_OR_TCP = "If jobs are meant to use TCP, set fabric_transport to tcp."
_NAME_DEVICES = Step("On InfiniBand NCCL needs no address. To test it so, give each of fabric_networks its `devices`.")
_OR_FEWER = Step("If jobs are meant to do without those ports, leave them out of NCCL_IB_HCA and fabric_networks.")


@per_fabric
def _rails_of_ports(fabric: Fabric) -> set[str]:
    """Return the rails on which some pod has a port that does not depend on the pod's networks."""
    attachments = (item for node in fabric.nodes.values() for item in node.rails.values())
    return {item.rail.name for item in attachments if item.port and not (item.address or item.port.physical_function)}


def _lacks_network(fabric: Fabric, node: Node, attachment: Attachment) -> bool:
    """Return whether the pod's own network does not reach a rail. A lost link or NIC is the node's fault."""
    port, interface = attachment.port, attachment.interface
    if not node.own_network or (interface and not interface.running):
        return False
    if port and port.physical_function and not interface:
        # The CNI plugin gives a virtual function its GUID and its link.
        return port.state != "ACTIVE" or not attachment.on_infiniband or not port.node_guid.strip("0:")
    if port:
        return port.state == "ACTIVE" and not attachment.on_infiniband and not attachment.address
    if attachment.address:
        return fabric.rdma and bool(node.job.rdma.ports or node.withheld)
    return attachment.rail.name not in _rails_of_ports(fabric)


def _leads_to(item: NetworkAttachment, node: Node, attachment: Attachment) -> bool:
    """Return whether a secondary network is made from the rail's interface, or has addresses in its subnets."""
    seen = node.record.snapshot.job.rdma.ports if node.record.snapshot else ()
    names = (name for port in seen if str(port) == str(attachment.port) for name in port.interfaces)
    shares_subnet = any(network(own).overlaps(network(cidr)) for own in item.subnets for cidr in attachment.rail.cidrs)
    return shares_subnet or item.master in (*attachment.rail.devices, *names)


def _networks_to_add(fabric: Fabric, node: Node, pod: Pod, lacking: list[Attachment]) -> list[NetworkAttachment]:
    """Return the namespace's secondary networks that lead to these rails, by the surest evidence that there is."""
    view = pod.view
    own = [item for item in view.attachments if item.name in view.networks]
    used = {item.source for item in own}
    others = [item for item in view.attachments if item.source not in used and view.offers(item)]
    functions = [item for item in others if item.takes_function and item.resource in view.resources]
    matching = [item for item in others if any(_leads_to(item, node, attachment) for attachment in lacking)]
    likely = [
        item
        for item in others
        if fabric.rdma and item.is_infiniband == (fabric.transport is INFINIBAND)
        if (item.plugin in {one.plugin for one in own} if own else item.has_rdma)
    ]
    distinct = {item.source: item for item in reversed(functions or matching or likely)}
    return [
        item for item in reversed(distinct.values()) for _ in range(view.resources[item.resource] if functions else 1)
    ]


def _network_steps(node: Node, pod: Pod, networks: list[NetworkAttachment], lacking: list[Attachment]) -> list[Step]:
    if networks:
        steps = [pod.attach(networks)]
    elif pod.view.networks or any(item.port and item.port.physical_function for item in lacking):
        # Multus gives a pod on the node's network no secondary one.
        steps = [Step("Create a NetworkAttachmentDefinition with IPAM for each such rail, and name it in the pod.")]
    else:
        steps = [pod.host_network()]
    if any(item.port and not item.port.physical_function for item in lacking) and len(lacking) < len(node.rails):
        steps.append(_OR_FEWER)
    on_infiniband = any(transport_of(port) is INFINIBAND for port in (*node.job.rdma.ports, *node.withheld))
    return [*steps, *([_NAME_DEVICES] if on_infiniband and any(not item.port for item in lacking) else [])]


def _own_addresses(node: Node) -> str:
    addresses = (item for item in node.job.network.addresses if not node_local_kind(item))
    return join_names([f"{item.ip} on {item.label}" for item in addresses]) or "no address"


def _without_networks(fabric: Fabric, node: Node, steps: list[Step], lacking: list[Attachment]) -> Iterator[Finding]:
    places = [str(item.port or join_names(item.rail.cidrs or item.rail.devices)) for item in lacking]
    what = "no RDMA interface" if fabric.rdma else "no address"
    summary = f"On {node.name}, the pod has its own network ({_own_addresses(node)}), with {what} for "
    ports = [item.port for item in lacking if item.port and not item.on_infiniband]
    evidence: tuple[str, ...] = (
        ("RoCE needs an interface and a GID of the port in the pod's network.",) if ports else ()
    )
    if any(port.gids for port in ports):
        evidence += (
            "This driver shows the pod the node's GIDs, with which NCCL may work. rdma_cm needs the pod's own.",
        )
    if ports and len(lacking) == len(node.rails) and not node.settings.rails:
        evidence += (_OR_TCP,)
    for item in lacking:
        text = f"{summary}{join_names(places, most=8)}."
        yield Finding(CONTAINER_NETWORK, (node.name,), text, tuple(steps), evidence, rail=item.rail.name, scope="job")


def _hidden(fabric: Fabric, node: Node, pod: Pod) -> Finding:
    """Return the finding for a pod that has no RDMA device, because each is in one network namespace."""
    evidence = ("The node's RDMA subsystem is in exclusive mode, as `rdma system show` says there.", _OR_TCP)
    summary = f"On {node.name}, the pod's network namespace has none of the node's RDMA devices."
    own = [item.name for item in pod.view.attachments if item.name in pod.view.networks and item.takes_function]
    if own or (pod.view.networks and pod.view.rdma_requested):
        names = join_names(own or pod.view.networks)
        text = f"Add the CNI plugin `rdma` to the chain of {names}. It moves a virtual function's device into the pod."
        shared = Step("macvlan, ipvlan and ipoib need the shared mode instead: `options ib_core netns_mode=1`.")
        steps = (Step(text), *(() if own else (shared,)))
        return Finding(RDMA_DEVICE_ACCESS, (node.name,), summary, steps, evidence, scope="job", blocks=ALL_TRAFFIC)
    networks = [item for item in _networks_to_add(fabric, node, pod, []) if item.takes_function]
    step = pod.attach(networks) if networks else pod.host_network()
    return Finding(CONTAINER_NETWORK, (node.name,), summary, (step,), evidence, scope="job")


@per_fabric
def _given_rails(fabric: Fabric) -> set[str]:
    """Return the rails whose device some pod can open."""
    ports = ((node, rail, port) for node in fabric.nodes.values() for rail, port in node.rail_ports.items())
    return {rail for node, rail, port in ports if not is_withheld(node.job, port)}


def _device_step(fabric: Fabric, node: Node, pod: Pod, withheld: dict[str, Port]) -> tuple[Step, Scope]:
    """Return the fix for devices that the pod cannot open, and where their cause lies."""
    view, names = pod.view, join_names([port.device for port in withheld.values()], most=16)
    needed = unique(item.resource for item in view.attachments if item.name in view.networks and item.resource)
    if unrequested := [name for name in needed if name not in view.resources]:
        return pod.request_all("Request the devices of the pod's networks.", unrequested), "job"
    has_none = len(withheld) == len(node.rail_ports) and not _given_rails(fabric)
    if has_none and not view.rdma_requested:
        functions = [item for item in _networks_to_add(fabric, node, pod, []) if item.takes_function]
        if node.own_network and functions and not view.shared_resources:
            return pod.attach(functions), "job"
        return pod.device("Pass the RDMA devices to the pod.", RDMA_DEVICES), "job"
    # All pods have one manifest, so what only some of them lack is their nodes' fault.
    scope: Scope = "node" if withheld.keys() <= _given_rails(fabric) else "fabric"
    resources = join_names(view.rdma_requested) or "the pod's devices"
    if any(port.physical_function for port in withheld.values()):
        text = (
            f"In the SR-IOV device plugin's configuration, set `isRdma: true` for {resources}, and restart the plugin."
        )
        return Step(text, for_admin=True), scope
    if scope != "node" and (others := [name for name in view.shared_resources if name not in view.resources]):
        text = f"Request the node's other RDMA devices too, since {resources} lacks {names}."
        return pod.request_all(text, others), "job"
    text = (
        f"Make the selectors of {resources} match the interfaces of {names}, and restart the device plugin's pod on "
        f"{node.name}. The role device_plugins derives them from the rails. The plugin also needs the module ib_umad."
    )
    return Step(text, for_admin=True), scope


def _without_devices(fabric: Fabric, node: Node, pod: Pod) -> Iterator[Finding]:
    withheld = {rail: port for rail, port in node.rail_ports.items() if is_withheld(node.job, port)}
    if not withheld or pod.view.privileged:
        return
    step, scope = _device_step(fabric, node, pod, withheld)
    names = join_names([port.device for port in withheld.values()], most=16)
    requests = join_names(pod.view.rdma_requested) or "no RDMA resource"
    summary = f"On {node.name}, the pod requests {requests}, and cannot open {names}."
    file = node.job.rdma.device_nodes[str(next(iter(withheld.values())).verbs_node)]
    why = "is not in the pod" if file.mode is None else "is mounted, but the device cgroup refuses it"
    effect = f"NCCL falls back to TCP. {_OR_TCP}" if len(withheld) == len(node.rail_ports) else "NCCL does without it."
    evidence = (f"{file.path} {why}, so {effect}",)
    steps = (step, _OR_FEWER) if scope != "node" and len(withheld) < len(node.rail_ports) else (step,)
    for rail in withheld:
        yield Finding(RDMA_DEVICE_ACCESS, (node.name,), summary, steps, evidence, rail=rail, scope=scope)


def _without_efa(node: Node, pod: Pod) -> Iterator[Finding]:
    """Report a pod that has no EFA device, or has all of the node's GPUs and not all of its devices."""
    own, gpus = len(efa_ports(node.job)), len(node.host.gpus.on_bus)
    total = own + sum(transport_of(port) is EFA for port in node.withheld)
    if own == total or (own and not (gpus and has_all_gpus(node.job, node.host))):
        return
    offered = (pod.view.node_resources or {}).get(_EFA_RESOURCE) or total
    share = max(offered * node.job.software.gpus_visible // gpus, 1) if gpus else 1
    summary = f"On {node.name}, the pod can open {own or 'none'} of the node's {total} EFA devices."
    steps = [pod.request("Request the EFA devices.", _EFA_RESOURCE, share)]
    if pod.view.resources.get(_EFA_RESOURCE, 0) >= share:
        steps = [Step(f"Restart AWS's EFA device plugin on {node.name}, and read its log.", for_admin=True)]
    elif pod.view.node_resources is not None and not pod.view.node_resources.get(_EFA_RESOURCE):
        steps.insert(0, Step(f"Deploy AWS's EFA device plugin, since the node offers no {_EFA_RESOURCE}."))
    finding = RDMA_DEVICE_ACCESS.on(node.name, summary, *steps, severity="warning" if own else "error")
    yield replace(finding, scope="job", blocks=() if own else RDMA_TRAFFIC)


def _pod(fabric: Fabric, node: Node, pod: Pod) -> Iterator[Finding]:
    if fabric.rdma and not node.withheld and hides_devices(pod.view, node.job):
        yield _hidden(fabric, node, pod)
        return
    lacking = [item for item in node.rails.values() if _lacks_network(fabric, node, item)]
    networks = _networks_to_add(fabric, node, pod, lacking) if lacking else []
    if lacking:
        yield from _without_networks(fabric, node, _network_steps(node, pod, networks, lacking), lacking)
    if fabric.transport is EFA:
        yield from _without_efa(node, pod)
    # The patch that attaches a network requests its devices too.
    elif fabric.rdma and not any(item.resource for item in networks):
        yield from _without_devices(fabric, node, pod)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for node in fabric.nodes.values():
        if pod := pod_of(node):
            yield from _pod(fabric, node, pod)
