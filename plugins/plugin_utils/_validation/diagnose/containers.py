"""A job's container that is cut off from the rails, and the fixes that other rules give inside one."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Fabric, Node
from ..._common.addresses import why_private
from ..._common.text import join_names
from ..._findings.finding import ALL_TRAFFIC, Fault, Finding, Step

CONTAINER_NETWORK = Fault(
    "container-network",
    check="node",
    meaning="The job's container has a network of its own, such as Docker's bridge, without addresses on the rails.",
    fix="Run it with `--network host`.",
    jobs_see="connect to ADDRESS returned No route to host",
    blocks=ALL_TRAFFIC,
)

_INSTALL = {
    "debian": "apt-get update && apt-get install -y libibverbs1 ibverbs-providers librdmacm1",
    "rhel": "dnf install -y libibverbs librdmacm",
}


def option(text: str, words: str) -> Step:
    return Step(f"{text} Add it to the job's options and to fabric_job_container.", option=words)


DEVICES = option("Pass every RDMA device file in.", "--device /dev/infiniband")
HOST_NAME = option("Give the container the node's name, in place of any --hostname.", "--uts host")
HOSTS_FILE = option(
    "Give the container the node's hosts file, in place of its own.", "--volume /etc/hosts:/etc/hosts:ro"
)
PROFILE = option("Give the container the node's NCCL settings.", "--volume /etc/nccl.conf:/etc/nccl.conf:ro")
SHARED_MEMORY = option("Give the container more shared memory.", "--shm-size 16g")


def libraries(node: Node) -> Step:
    if install := _INSTALL.get(node.job.os_family):
        return Step(f"Add this line to the image's Dockerfile:  RUN {install}")
    return Step("Add rdma-core's libibverbs, its providers and librdmacm to the image.")


def has_own_name(node: Node) -> bool:
    return node.outside is not None and node.job.names.hostname != node.outside.names.hostname


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for node in fabric.nodes.values():
        if node.isolated and node.record.snapshot:
            addresses = node.record.snapshot.job.network.addresses
            own = join_names([f"{item.ip} on {item.label}" for item in addresses if not why_private(item)])
            yield Finding(
                CONTAINER_NETWORK,
                (node.name,),
                f"On {node.name}, the container has a network of its own ({own or 'no address'}), without the rails.",
                (option("Share the node's network, in place of any other --network.", "--network host"),),
                ("rdma_cm and RoCE look for routes and addresses in that network, whatever devices are passed in.",),
            )
