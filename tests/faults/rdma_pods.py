"""Faults of a pod's RDMA, which are staged on kubelets in soft-RoCE guests."""

from lab.pods.cluster import RDMA
from tests.faults.pods import BOTH, PodCase
from tests.support.pods import job_manifest, pod_template


def rdma_job(*, host_network=True, device=True, ipc_lock=True, **spec):
    """By default a healthy job, whose sockets use the cluster's own network."""
    sockets = dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), "eth0")
    template = pod_template(host_network=host_network, resources={RDMA: 1} if device else {}, env=sockets, **spec)
    if ipc_lock:
        template["spec"]["containers"][0]["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    return job_manifest(template)


RDMA_POD_CASES = (
    PodCase(
        "pod-rdma-not-requested",
        {},
        {"rdma-device-access": BOTH},
        says=("the pod requests no RDMA resource, and cannot open rxe0 and rxe1", RDMA),
        manifest=lambda: rdma_job(device=False),
    ),
    PodCase(
        "pod-memlock-of-runtime",
        {},
        {"memlock-low": BOTH},
        says=("8 MiB", "IPC_LOCK"),
        manifest=lambda: rdma_job(ipc_lock=False),
    ),
    PodCase(
        "pod-rdma-without-network",
        {},
        {"container-network": BOTH},
        says=("the pod has its own network", "hostNetwork"),
        manifest=lambda: rdma_job(host_network=False),
    ),
)
