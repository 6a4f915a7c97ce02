"""What a pod sees of a synthetic server. This stands in for the kubelet, the device plugins, Multus and the kernel."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ansible_collections.railyard.fabric.plugins.plugin_utils._config.multus import NETWORKS_ANNOTATION
from ansible_collections.railyard.fabric.plugins.plugin_utils._pods.view import attachments_of, view_of

from tests.machines.spec import EFA, ETHERNET, Machine, Server

GPU = "nvidia.com/gpu"


@dataclass(frozen=True)
class Site:
    """A Kubernetes cluster of one kind of server."""

    machine: Machine
    shared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The devices that each resource of the shared plugin grants."""
    plugin: str = ""
    """The CNI plugin of the secondary networks, of which each rail has one, named after its index."""
    exclusive: bool = False
    shows_all_gids: bool = False
    """As the upstream kernel does. NVIDIA's driver shows those of the pod's own interfaces."""
    is_rdma: bool = True
    rdma_cni: bool = True
    change: Callable[[int, Server], Server] = lambda _number, server: server

    @property
    def has_functions(self):
        return "sriov" in self.plugin

    def resource_of(self, rail):
        return f"nvidia.com/rail{rail}" if self.has_functions else next(iter(self.shared))

    def networks(self):
        nics = {nic.device: nic for nic in self.machine.server(1).nics}
        for at, device in enumerate(self.machine.rails if self.plugin else ()):
            master = {} if self.has_functions else {"master": nics[device].interface}
            config = {"type": self.plugin, **master, "ipam": {"type": "whereabouts", "range": f"172.20.{at}.0/24"}}
            annotations = {"k8s.v1.cni.cncf.io/resourceName": self.resource_of(at)}
            yield {
                "metadata": {"name": f"rail{at}", "annotations": annotations},
                "spec": {"config": json.dumps(config)},
            }

    def view(self, pod):
        server = self.machine.server(1)
        offered = {GPU: len(server.gpus.switches), **dict.fromkeys(self.shared, 63)}
        offered |= {self.resource_of(at): 8 for at in range(len(self.machine.rails)) if self.has_functions}
        offered |= {"vpc.amazonaws.com/efa": 32} if self.machine.transport == "efa" else {}
        node = {"status": {"allocatable": offered}}
        return view_of(pod, pod["spec"]["containers"][0], node, attachments_of(self.networks()))


def manifest(*resources, gpus=8, networks=(), env=None, privileged=False, **spec):
    container = {
        "name": "trainer",
        "resources": {"limits": {GPU: gpus, **dict.fromkeys(resources, 1)}},
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
        "securityContext": {"privileged": privileged},
    }
    annotations = {NETWORKS_ANNOTATION: ",".join(f"rail{at}" for at in networks)} if networks else {}
    return {"metadata": {"name": "job", "annotations": annotations}, "spec": {"containers": [container], **spec}}


def patched(value, patch):
    """Apply a strategic merge patch, whose lists of objects are merged by name."""
    if isinstance(patch, dict):
        return {**(value or {}), **{key: patched((value or {}).get(key), item) for key, item in patch.items()}}
    if isinstance(patch, list) and isinstance(patch[0], dict):
        merged = patched({item["name"]: item for item in value or ()}, {item["name"]: item for item in patch})
        return [item for item in merged.values() if "$patch" not in item]
    return patch


def _out_of_reach(site, nic):
    """The node's port, as a pod with its own network sees it."""
    owner = (nic.master or nic.interface, (nic.address or "").partition("/")[0]) if site.shows_all_gids else None
    gone = {"interface": None, "address": None, "master": None, "members": (), "member_rates": ()}
    return replace(nic, **gone, other_gids=(owner,), listed=not site.exclusive)


def _functions(site, view, number, at, parent, attached):
    """Two virtual functions of a rail. Which of them the pod gets differs from node to node."""
    for index in (0, 1):
        given = index == (number + at) % 2 and site.resource_of(at) in view.resources
        own = attached if given else {}
        function = replace(parent, device=f"mlx5_{20 + 2 * at + index}", pci=f"{parent.pci[:-1]}{2 + index}", pcie=None)
        yield replace(
            function,
            parent=parent.pci,
            other_gids=() if own else (None,),
            has_file=view.privileged or (given and site.is_rdma),
            listed=not site.exclusive or bool(own and site.rdma_cni),
            **own,
        )


def _nics(site, view, number, server):
    granted = {device for name in view.resources for device in site.shared.get(name, ())}
    granted |= set(site.machine.rails[: view.resources.get("vpc.amazonaws.com/efa", 0)])
    for nic in server.nics:
        nic = replace(nic, has_file=nic.has_file and (view.privileged or nic.device in granted))
        if view.host_network or nic.link_layer == EFA:
            yield nic
            continue
        nic, rails = _out_of_reach(site, nic), site.machine.rails
        at = rails.index(nic.device) if nic.device in rails else None
        attached = {}
        if f"rail{at}" in view.networks:
            name = f"net{view.networks.index(f'rail{at}') + 1}"
            attached = {"interface": name, "address": f"172.20.{at}.{number}/24"}
        if site.has_functions:
            yield nic
            yield from _functions(site, view, number, at, nic, attached) if at is not None else ()
        else:
            # Each node has another number of pods, whose GIDs come first.
            pods = (None,) * 20 * (number - 1) if nic.link_layer == ETHERNET and not site.shows_all_gids else ()
            yield replace(nic, other_gids=(*nic.other_gids, *pods), **attached)


def seen_in(site, pod, number):
    """Return the server of that number as the pod sees it."""
    server, view = site.change(number, site.machine.server(number)), site.view(pod)
    server = replace(
        server,
        nics=tuple(_nics(site, view, number, server)),
        gpus=replace(server.gpus, given=view.gpus),
        environment={item["name"]: item["value"] for item in pod["spec"]["containers"][0]["env"]},
        mounts={},
        pfc_priority=None,
    )
    if view.host_network:
        return server
    # Calico and Cilium give a pod a /32.
    return replace(server, management="eth0", pod_address=f"10.244.{number}.7/32", routing=(), sysctls={})
