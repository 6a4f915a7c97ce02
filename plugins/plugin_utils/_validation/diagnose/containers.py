"""A job's container that is cut off from the rails or the node's profile, and what other rules need to know of one."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.snapshot import JobView, Line
from ..._cluster.accelerators import has_accelerators, vendor_of
from ..._cluster.nccl import Nccl
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import node_local_kind
from ..._common.text import join_names
from ..._contexts.context import JobContext
from ..._contexts.pod import Pod
from ..._contexts.registry import context_of
from ..._contexts.runtime import ContainerRuntime
from ..._findings.finding import Fault, Finding, Step, outage_fault

CONTAINER_NETWORK = outage_fault(
    "container-network",
    meaning="The job's container has its own network, such as Docker's bridge, without addresses on the rails.",
    fix="Run it on the node's network, as with Docker's `--network host`. "
    "A pod needs `hostNetwork`, or a secondary network on each rail.",
    jobs_see="connect to ADDRESS returned No route to host",
)
CONTAINER_PROFILE_MISSING = Fault(
    "container-profile-missing",
    check="environment",
    meaning="A warning: the job's container lacks settings of the node's /etc/nccl.conf, so NCCL uses its defaults.",
    fix="Mount the file in the container, or provision with the runtime in `containers_runtimes`.",
)

_INSTALL = {
    "debian": "apt-get update && apt-get install -y libibverbs1 ibverbs-providers librdmacm1",
    "rhel": "dnf install -y libibverbs librdmacm",
}


def runtime_of(node: Node) -> ContainerRuntime | None:
    """Return the runtime with which the node's login or step starts the job's container, if it does."""
    return context_of(node.settings.container) if node.host_login and node.settings.container else None


def pod_of(node: Node) -> Pod | None:
    return Pod(node.record.pod, node.settings.fabric) if node.record.pod else None


def container_of(node: Node) -> JobContext | None:
    """Return the context of the job's container, if it runs in one."""
    return pod_of(node) or runtime_of(node)


def system_lines(node: Node, view: JobView) -> set[Line]:
    """Return the lines of /etc/nccl.conf or /etc/rccl.conf in one of the node's views."""
    return {line for line in view.nccl_conf if line.path == vendor_of(node).system_conf}


def is_root_by_accident(node: Node) -> bool:
    """Return whether the probe is root only because the connection is, so that real jobs may have fewer rights."""
    container = container_of(node)
    return node.on_host.uid == 0 and not node.settings.job_user and not (container and container.chooses_user)


def profile(node: Node, container: JobContext) -> Step:
    """Return the step that mounts the node's nccl.conf or rccl.conf."""
    vendor = vendor_of(node)
    in_image = system_lines(node, node.job) - set(node.on_host.nccl_conf)
    hides = ", in place of the image's own" if in_image else ""
    return container.mount(f"Give the container the node's {vendor.library} settings{hides}.", vendor.system_conf)


def missing_settings(node: Node) -> list[str]:
    """Return the variables of the node's nccl.conf that nothing sets in the container."""
    outside = Nccl.of(node.host_login).settings if node.host_login else {}
    in_file = {line.text.partition("=")[0] for line in system_lines(node, node.on_host)}
    return [name for name in outside if name in in_file and name not in node.nccl.settings]


def lacks_profile(node: Node) -> str:
    """Return the sentence that names the settings that the container lacks."""
    names, path = join_names(missing_settings(node)), vendor_of(node).system_conf
    return f"On {node.name}, the container lacks the node's {path}, which sets {names}."


def libraries(node: Node) -> Step:
    """Return the step that adds the RDMA libraries to the image."""
    if install := _INSTALL.get(node.job.os_family):
        return Step(f"Add this line to the image's Dockerfile:  RUN {install}")
    return Step("Add rdma-core's libibverbs, its providers and librdmacm to the image.")


def hosts_file(container: JobContext) -> Step:
    return container.mount("Give the container the node's /etc/hosts instead of its own.", "/etc/hosts")


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    for node in fabric.nodes.values():
        if node.isolated and node.record.snapshot and (container := container_of(node)):
            addresses = node.record.snapshot.job.network.addresses
            own = join_names([f"{item.ip} on {item.label}" for item in addresses if not node_local_kind(item)])
            summary = f"On {node.name}, the container has its own network ({own or 'no address'}), without the rails."
            why = "rdma_cm and RoCE look for routes and addresses in that network, whatever devices are passed in."
            yield CONTAINER_NETWORK.on(node.name, summary, container.host_network(), evidence=(why,))


def profile_rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    """Report a missing profile on GPU nodes, unless it has caused a fault whose fix mounts it."""
    if not any(node.host_login for node in fabric.nodes.values()):
        return
    fixes = {(host, step) for finding in earlier for host in finding.hosts for step in finding.fix}
    for node in fabric.nodes.values():
        container = runtime_of(node)
        if container and has_accelerators(node) and missing_settings(node):
            step = profile(node, container)
            if (node.name, step) not in fixes:
                runtime = container.provisioned_as
                evidence = (f"The role containers prepares it for jobs, with {runtime} in containers_runtimes.",)
                yield CONTAINER_PROFILE_MISSING.on(
                    node.name, lacks_profile(node), step, evidence=evidence, severity="warning"
                )
