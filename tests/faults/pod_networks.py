"""Synthetic rows of the fault table for what a pod sees of its networks and of its node's hardware."""

from dataclasses import replace

from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Address, Interface, Network, Route
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import Failure, PathProblem
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.pods import NetworkAttachment, PodView

from tests.faults.gpu_health import IN_A_RACK, NO_DAEMON
from tests.faults.hardware import HardwareCase
from tests.support.synthetic import NETWORKS, RAILS, change, cluster

EVERY = "gpu1 gpu2 gpu3 gpu4"
VIEW = PodView("probe", "trainer", "image", job_uses_dns=False, resources={"nvidia.com/gpu": 2, "rdma/fabric": 1})
_MACVLANS = tuple(NetworkAttachment(f"rail{at}", "macvlan", subnets=(cidr,)) for at, cidr in enumerate(NETWORKS))


def on_host_network(records):
    return change(records, "*.pod", replace(VIEW, host_network=True))


def _own_network(record, number, length, attached):
    own = f"10.244.{number}.7"
    addresses = [("lo", "127.0.0.1", 8), ("eth0", own, length)]
    addresses += [(f"net{at + 1}", f"{prefix}.{number}", 24) for at, prefix in enumerate(RAILS[:attached])]
    network = Network(
        {name: Interface(name, True, True, name == "lo", True, 1450, "") for name, _ip, _length in addresses},
        tuple(Address(name, name, *rest) for name, *rest in addresses),
        (Route("0.0.0.0/0", "unicast", "eth0", "169.254.1.1", None, 254, 0),),
    )
    names = record.snapshot.job.names
    names = replace(names, lookup=replace(names.lookup, addresses=(own,)), bindable=(own,))
    record = change(record, "snapshot.job", lambda job: replace(job, network=network, names=names))
    return replace(record, pod=replace(VIEW, networks=tuple(item.name for item in _MACVLANS[:attached])))


def on_pod_network(kind="tcp", length=32, attached=0, fabric_networks=()):
    """Four pods with a routed address each, and a secondary network on the first `attached` rails."""
    records = cluster(4, kind, fabric_networks=list(fabric_networks))
    return {name: _own_network(record, int(name[3:]), length, attached) for name, record in records.items()}


def _refused(name, check, step):
    failures = {check: Failure(step, "timed out", 110)}
    return tuple(PathProblem(peer, "rail0", failures) for peer in EVERY.split() if peer != name)


_POD_ADDRESSES_REFUSE = {"*.path_results.unreachable": tuple(f"10.244.{number}.7" for number in range(1, 5))}
_ONLY_NET1 = {"*.snapshot.job.environment": {"NCCL_SOCKET_IFNAME": "net1", "GLOO_SOCKET_IFNAME": "net1"}}

POD_NETWORK_CASES = (
    *(
        HardwareCase(f"pod-network-of-{length}", {}, {}, checks={"tcp": "passed"}, nodes=on_pod_network(length=length))
        for length in (16, 24, 32)
    ),
    HardwareCase("pod-secondary-network", _ONLY_NET1, {}, says=("net1",), nodes=on_pod_network(attached=1)),
    HardwareCase(
        "pod-lacks-tcp-rails",
        {},
        {"container-network": EVERY},
        says=("no address for 192.0.2.0/24 and 203.0.113.0/24", "Give the pod the node's network"),
        nodes=on_pod_network(fabric_networks=NETWORKS),
    ),
    HardwareCase(
        "pod-lacks-one-tcp-rail",
        {"*.pod.attachments": _MACVLANS},
        {"container-network": EVERY},
        says=("Attach the pod to rail1.",),
        nodes=on_pod_network(attached=1, fabric_networks=NETWORKS),
    ),
    HardwareCase(
        "pod-lacks-ipoib",
        {"*.snapshot.job.rdma.ports.*.interfaces": ()},
        {"container-network": EVERY},
        says=("On InfiniBand NCCL needs no address.",),
        nodes=on_pod_network("infiniband", fabric_networks=NETWORKS),
    ),
    HardwareCase(
        "pod-network-policy",
        {},
        {"tcp-blocked": EVERY},
        says=("kubectl get networkpolicy",),
        after={f"{name}.path_results.problems": _refused(name, "tcp", "connect") for name in EVERY.split()},
        nodes=on_pod_network(),
    ),
    HardwareCase(
        "pod-network-policy-on-infiniband",
        {"*.snapshot.job.rdma.ports.*.interfaces": ()},
        {"tcp-blocked": EVERY},
        says=("kubectl get networkpolicy",),
        after={
            **{f"{name}.path_results.problems": _refused(name, "verbs", "out-of-band") for name in EVERY.split()},
            **_POD_ADDRESSES_REFUSE,
        },
        nodes=on_pod_network("infiniband"),
    ),
    HardwareCase(
        "pod-network-policy-beside-macvlan",
        {},
        {"tcp-blocked": EVERY},
        says=("cannot connect to the pod on gpu1 at 10.244.1.7", "kubectl get networkpolicy"),
        after=_POD_ADDRESSES_REFUSE,
        nodes=on_pod_network(attached=1),
    ),
    HardwareCase(
        "pod-overlay-mtu",
        {"gpu2.snapshot.job.network.interfaces.eth0.mtu": 1400},
        {"mtu-mismatch": "gpu2"},
        says=("Set the MTU in the CNI plugin's configuration",),
        nodes=on_pod_network(),
    ),
    HardwareCase(
        "pod-address-from-host-local",
        {**_ONLY_NET1, "gpu2.snapshot.job.network.addresses.2.ip": f"{RAILS[0]}.1"},
        {"address-duplicate": "gpu1 gpu2"},
        says=("whereabouts",),
        nodes=on_pod_network(attached=1),
    ),
    HardwareCase(
        "pod-sees-no-daemon",
        {
            **IN_A_RACK,
            "*.snapshot.host.gpus.needs_fabric_manager": True,
            "*.snapshot.host.gpu_health.imex_error": NO_DAEMON,
        },
        {},
        says=("cannot see the fabric manager", "cannot see the IMEX daemon"),
        nodes=on_host_network(cluster(4, "infiniband")),
    ),
    HardwareCase(
        "pod-without-imex-channel",
        {**IN_A_RACK, "*.snapshot.job.imex_channels": ()},
        {"imex-unavailable": EVERY},
        says=("ComputeDomain",),
        nodes=on_host_network(cluster(4, "infiniband")),
    ),
)
