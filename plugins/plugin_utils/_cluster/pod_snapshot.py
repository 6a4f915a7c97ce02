"""Tell what is a pod's own from what it merely sees of its node, and find the rails that it was given.

/sys lists every RDMA device of the node, unless the kernel keeps each in one network namespace. libibverbs leaves out
those whose file is not in /dev/infiniband.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...module_utils._model.snapshot import Address, HostView, JobView, Port, Snapshot
from .._common.addresses import ip, node_local_kind
from .._config.rails import Rail
from .discovery import Discovery
from .nccl import Nccl, gid_address
from .pods import PodView

_EVERYONE_MAY_USE = 0o006


def _with_own_interfaces(port: Port, job: JobView) -> Port:
    """Keep the interfaces that are in the pod. A GID may name the node's eth0, or another pod's net1."""
    if port.link_layer != "Ethernet":
        return port
    own = {(item.interface, ip(item.ip)) for item in job.network.addresses}
    gids = tuple(gid if (gid.interface, gid_address(gid)) in own else replace(gid, interface=None) for gid in port.gids)
    names = {gid.interface for gid in gids}
    return replace(port, gids=gids, interfaces=tuple(name for name in port.interfaces if name in names))


def seen_from(pod: PodView, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot without what the observers conclude wrongly in a pod."""
    job, host = snapshot.job, snapshot.host
    # The node's daemons are not among the pod's processes.
    health = host.gpu_health and replace(host.gpu_health, imex_error="")
    host = replace(host, gpus=replace(host.gpus, needs_fabric_manager=False), gpu_health=health)
    if not pod.host_network:
        job = with_ports(job, (_with_own_interfaces(port, job) for port in job.rdma.ports))
    return replace(snapshot, job=job, host=host)


def with_ports(job: JobView, ports: Iterable[Port]) -> JobView:
    return replace(job, rdma=replace(job.rdma, ports=tuple(ports)))


def is_withheld(job: JobView, port: Port) -> bool:
    """Return whether the pod was not given the port's device: its file is absent, or the device cgroup refuses it."""
    file = job.rdma.device_nodes.get(port.verbs_node or "")
    return bool(file and file.open_error and (file.mode is None or file.mode & _EVERYONE_MAY_USE == _EVERYONE_MAY_USE))


def preference(job: JobView, port: Port) -> tuple[bool, ...]:
    """Return the key that sorts the functions of one NIC, the pod's own first."""
    return is_withheld(job, port), not port.interfaces, bool(port.physical_function)


def hides_devices(pod: PodView, job: JobView) -> bool:
    """Return whether the node has RDMA devices that the kernel keeps out of the pod's network namespace."""
    has_devices = any(name.startswith("uverbs") for name in job.rdma.device_nodes)
    return not pod.host_network and not job.rdma.ports and has_devices


def address_on(job: JobView, port: Port) -> Address | None:
    addresses = (item for item in job.network.addresses if item.interface in port.interfaces)
    return next((item for item in addresses if not node_local_kind(item)), None)


def has_all_gpus(job: JobView, host: HostView) -> bool:
    return job.software.gpus_visible >= len(host.gpus.on_bus)


def _own_functions(pod: PodView, job: JobView) -> list[Port]:
    """Return the virtual functions that the pod was given. A privileged pod can open the other pods' too."""
    return [
        port
        for port in job.rdma.ports
        if port.physical_function
        and ((not pod.host_network and port.interfaces) or not (pod.privileged or is_withheld(job, port)))
    ]


def with_possible_rails(pod: PodView, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with only those ports that the pod has been given, or ought to have been.

    A pod that has some of the node's GPUs needs only as many ports.
    """
    job, nccl, roles = snapshot.job, Nccl.of(snapshot.job), snapshot.host.device_roles
    functions = _own_functions(pod, job)
    ports = [
        port for port in job.rdma.ports if not port.physical_function or port in functions or address_on(job, port)
    ]
    attached = [] if pod.host_network else [port for port in ports if address_on(job, port)]
    bare = [port for port in ports if not pod.host_network and port.link_layer == "Ethernet" and port not in attached]
    given = [port for port in ports if not is_withheld(job, port) and (port not in bare or nccl.selects_port(port))]
    enough = sum(port.state == "ACTIVE" for port in given) >= (gpus := job.software.gpus_visible)
    is_part = enough and not has_all_gpus(job, snapshot.host)

    def is_needed(port: Port) -> bool:
        near_a_gpu = port.device in roles and roles[port.device].near_gpus
        return not is_part and bool(near_a_gpu or not (port in bare or (gpus and enough)))

    kept = (port for port in ports if not given or port in given or port in attached or is_needed(port))
    return replace(snapshot, job=with_ports(job, kept))


def _by_name(names: list[list[str]]) -> Discovery:
    """Return a rail for each of the names that at least half of the pods have."""
    counts = Counter(name for own in names for name in set(own))
    common = sorted((name for name in counts if 2 * counts[name] >= len(names)), key=lambda name: (len(name), name))
    rails = tuple(Rail(f"rail{index}", devices=(name,)) for index, name in enumerate(common))
    alike = all(count == len(names) for count in counts.values()) and rails
    doubt = None if alike else "the pods do not all have the same networks"
    return Discovery(rails, doubt, tuple(sorted(counts.keys() - common)) if rails else ())


def pod_network_rail(management: Mapping[str, Address | None]) -> Discovery:
    """Return the cluster's pod network as one rail. It is routed, so its interface and not a subnet identifies it."""
    return _by_name([[item.interface] if item else [] for item in management.values()])


def _common_name(pod: PodView, function: Port) -> str:
    return function.interfaces[0] if function.interfaces and not pod.host_network else function.physical_function


def attached_rails(
    pods: Mapping[str, PodView], snapshots: Mapping[str, Snapshot], management: Mapping[str, Address | None], rdma: bool
) -> Discovery | None:
    """Return the rails if the manifest has chosen them, or None if they must be found among the node's ports.

    Each pod gets other virtual functions, but Multus names their interfaces alike in all.
    """
    jobs = {name: snapshot.job for name, snapshot in snapshots.items()}
    functions = {name: _own_functions(pods[name], job) for name, job in jobs.items()}
    # On the node's network, the subnets of the functions that have addresses tell the rails apart.
    addressed = any(
        address_on(jobs[name], port) for name in jobs if pods[name].host_network for port in functions[name]
    )
    if rdma and any(functions.values()) and not addressed:
        return _by_name([[_common_name(pods[name], port) for port in own] for name, own in functions.items()])
    if rdma or any(pod.host_network for pod in pods.values()):
        return None
    primary = {item.interface for item in management.values() if item}
    interfaces = (
        {item.interface for item in job.network.addresses if not node_local_kind(item)} for job in jobs.values()
    )
    secondary = _by_name([list(names - primary) for names in interfaces])
    return secondary if secondary.rails else pod_network_rail(management)
