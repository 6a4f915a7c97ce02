"""The layers between a job and an RDMA port: driver, device files, libraries. Only the lowest broken layer is named."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.snapshot import Port
from ..._cluster.topology import Attachment, Fabric, Node
from ..._common.text import join_names, unique
from ..._config.transports import INFINIBAND
from ..._contexts.context import RDMA_DEVICES
from ..._findings.finding import RDMA_TRAFFIC, Fault, Finding, Provision, Step, on_node
from . import containers

RDMA_DRIVER_MISSING = Fault(
    "rdma-driver-missing",
    meaning="The fabric needs RDMA, and a rail has no RDMA device or a kernel module for user space is not loaded.",
    fix="Provision with the tag `drivers`.",
    jobs_see="NET/IB : No device found.",
    blocks=RDMA_TRAFFIC,
)
VERBS_LIBRARY_MISSING = Fault(
    "verbs-library-missing",
    meaning="The node has an RDMA device, but libibverbs or librdmacm does not load for the job.",
    fix="Provision with the tag `drivers`, or add the libraries to the job's image.",
    jobs_see="Could not open libibverbs.so.1",
    blocks=RDMA_TRAFFIC,
)
VERBS_PROVIDER_MISSING = Fault(
    "verbs-provider-missing",
    meaning="The kernel lists an RDMA device that libibverbs does not, because its provider library is missing.",
    fix="Provision with the tag `drivers`, or add the providers to the job's image.",
    jobs_see="NET/IB : No device found.",
    blocks=RDMA_TRAFFIC,
)
RDMA_DEVICE_ACCESS = Fault(
    "rdma-device-access",
    meaning="The job cannot open a file under /dev/infiniband that the fabric needs.",
    fix="Give the file mode 666, allow the device in the job's cgroup, or pass it to the container. "
    "A pod requests it from a device plugin.",
    jobs_see="NET/IB : Unable to open device NAME",
    blocks=RDMA_TRAFFIC,
)

_DRIVERS = Provision("Install and load the RDMA stack.", "drivers")
_EVERYONE_MAY_USE = 0o006


def _device_file(node: Node, name: str) -> Finding | None:
    file = node.job.rdma.device_nodes[name]
    only_as_root = containers.is_root_by_accident(node)
    closed = file.mode is not None and file.mode & _EVERYONE_MAY_USE != _EVERYONE_MAY_USE
    if not file.open_error and not (closed and only_as_root):
        return None
    container, on_host = containers.container_of(node), node.on_host.rdma.device_nodes.get(name)
    # The path was reported by a process of the job's user, and root will run the command.
    if closed and re.fullmatch(r"/dev/infiniband/\w+", file.path):
        reason = f"its mode is {file.mode:o}"
        text = "Open the device to all users, as rdma-core's udev rules do."
        step = on_node(node.name, text, "chmod", "666", file.path)
    elif container and on_host and on_host.mode is not None and (container.chooses_user or not on_host.open_error):
        summary = f"On {node.name}, the container cannot open {file.path}: {str(file.open_error).lower()}."
        evidence: tuple[str, ...] = ("The node has the file, so tests outside the container pass.",)
        if name != "rdma_cm":
            evidence += ("In the container, rdma_cm ends in RDMA_CM_EVENT_ADDR_ERROR for peers on that port's rail.",)
        step = container.device("Pass all RDMA device files to the container.", RDMA_DEVICES)
        return RDMA_DEVICE_ACCESS.on(node.name, summary, step, evidence=evidence)
    elif node.record.pod and not node.record.pod.privileged:
        summary = f"On {node.name}, the pod cannot open {file.path}: {str(file.open_error).lower()}."
        text = "Have the device plugin pass that file too. NCCL does without rdma_cm, so you may skip that check."
        return replace(RDMA_DEVICE_ACCESS.on(node.name, summary, Step(text)), scope="job")
    else:
        reason = str(file.open_error).lower()
        step = Step(
            f"Make sure that {file.path} exists on {node.name} and that the job may open it. "
            "Check udev and the job's cgroup."
        )
    user = "users other than root" if only_as_root else node.job.account
    return RDMA_DEVICE_ACCESS.on(node.name, f"On {node.name}, {user} cannot open {file.path}: {reason}.", step)


def _missing_component(fault: Fault, node: Node, what: str) -> Finding:
    if node.in_container and fault != RDMA_DRIVER_MISSING:
        return fault.on(node.name, f"In the container on {node.name}, {what}.", containers.libraries(node))
    return fault.on(node.name, f"On {node.name}, {what}.", _DRIVERS)


def driver_log_step(node: Node) -> Step:
    return on_node(node.name, "Check the kernel log for driver errors.", "dmesg", "--level=err,warn")


def verbs_finding(node: Node, port: Port) -> Finding | None:
    """Return the lowest layer that keeps the job from opening the port's device, if any."""
    rdma = node.job.rdma
    if not port.verbs_node:
        return _missing_component(RDMA_DRIVER_MISSING, node, "the kernel module ib_uverbs is not loaded")
    if finding := _device_file(node, port.verbs_node):
        return finding
    if "libibverbs.so.1" in rdma.missing_libraries:
        return _missing_component(VERBS_LIBRARY_MISSING, node, f"libibverbs.so.1 does not load for {node.job.account}")
    trial = rdma.verbs_attempts.get(port.device)
    if trial and trial.failed_step == "list":
        what = f"the kernel has {port.device}, but libibverbs does not list it"
        return _missing_component(VERBS_PROVIDER_MISSING, node, what)
    if trial and trial.failed_step == "open":
        summary = f"On {node.name}, {node.job.account} cannot open {port.device}: {trial.error}."
        return RDMA_DEVICE_ACCESS.on(node.name, summary, driver_log_step(node))
    return None


def _rdma_cm(node: Node) -> Finding | None:
    rdma = node.job.rdma
    if "rdma_ucm" not in rdma.modules and rdma.device_nodes["rdma_cm"].open_error:
        return _missing_component(RDMA_DRIVER_MISSING, node, "the kernel module rdma_ucm is not loaded")
    if "librdmacm.so.1" in rdma.missing_libraries:
        return _missing_component(VERBS_LIBRARY_MISSING, node, f"librdmacm.so.1 does not load for {node.job.account}")
    return _device_file(node, "rdma_cm")


def missing_driver(fabric: Fabric, node: Node, attachment: Attachment) -> str | None:
    """Return the evidence that a rail without an RDMA port lacks its driver rather than its NIC, if any."""
    rdma = node.job.rdma
    if not fabric.rdma or attachment.port:
        return None
    if attachment.interface and node.own_network and not attachment.interface.running:
        # Only its GIDs tie a pod's interface to a port, and they go with the link.
        return None
    if attachment.interface:
        return f"{attachment.interface.name} has no RDMA device, but the transport is {fabric.transport}"
    if not rdma.ports and (rdma.adapters or attachment.rail.devices):
        return f"there is no RDMA device for {join_names(attachment.rail.devices or attachment.rail.cidrs)}"
    if fabric.transport is INFINIBAND and rdma.ports and attachment.rail.cidrs and "ib_ipoib" not in rdma.modules:
        return "the kernel module ib_ipoib is not loaded"
    return None


def _no_device(fabric: Fabric, node: Node, attachment: Attachment, what: str) -> Finding:
    finding = replace(_missing_component(RDMA_DRIVER_MISSING, node, what), rail=attachment.rail.name)
    if fabric.hardware_rdma and not node.job.rdma.adapters and not node.job.rdma.ports:
        text = f"No RDMA NIC was found on the PCI bus of {node.name}. If it has none, set fabric_transport to tcp."
        return replace(finding, fix=(Step(text), _DRIVERS))
    return finding


def _hidden_from_container(node: Node) -> Finding | None:
    """Report the RDMA devices that the container cannot list, if it lacks a port on a rail."""
    lacks_port = not node.rails or not all(attachment.port for attachment in node.rails.values())
    seen = {port.device for port in node.job.rdma.ports}
    hidden = unique(port.device for port in node.on_host.rdma.ports if port.device not in seen)
    if not (lacks_port and hidden and (container := containers.container_of(node))):
        return None
    summary = f"On {node.name}, the container does not see the node's {join_names(hidden)} in /sys/class/infiniband."
    return RDMA_DEVICE_ACCESS.on(node.name, summary, container.hidden_ports())


def withheld_rails(fabric: Fabric, earlier: list[Finding], *faults: Fault) -> set[tuple[str, str | None]]:
    """Return each node and rail whose pod has one of these faults. None stands for all its rails."""
    found = (item for item in earlier if item.fault in faults and item.is_error)
    return {(host, item.rail) for item in found for host in item.hosts if fabric.nodes[host].record.pod}


def _node(fabric: Fabric, node: Node, withheld: set[tuple[str, str | None]]) -> Iterator[Finding]:
    if (node.name, None) in withheld:
        return
    if hidden := _hidden_from_container(node):
        yield hidden
        return
    if not node.rails and not node.job.rdma.ports and not node.withheld:
        reason = f"there is no RDMA device, but the transport is {fabric.transport}"
        yield _missing_component(RDMA_DRIVER_MISSING, node, reason)
    working = []
    for attachment in (item for rail, item in node.rails.items() if (node.name, rail) not in withheld):
        if attachment.port and (finding := verbs_finding(node, attachment.port)):
            yield replace(finding, rail=attachment.rail.name)
        elif attachment.port:
            working.append(attachment)
        elif what := missing_driver(fabric, node, attachment):
            yield _no_device(fabric, node, attachment, what)
    if node.wants("rdma_cm") and any(attachment.address for attachment in working) and (finding := _rdma_cm(node)):
        yield replace(finding, blocks=("rdma_cm",))


def rules(fabric: Fabric, earlier: list[Finding]) -> Iterator[Finding]:
    if fabric.rdma:
        withheld = withheld_rails(fabric, earlier, containers.CONTAINER_NETWORK, RDMA_DEVICE_ACCESS)
        for node in fabric.nodes.values():
            yield from _node(fabric, node, withheld)
