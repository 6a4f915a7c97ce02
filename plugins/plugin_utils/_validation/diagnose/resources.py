"""What a job may use: locked memory, open files and shared memory."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._model.snapshot import TEST_REGION_BYTES
from ..._cluster.efa import efa_ports
from ..._cluster.topology import Fabric, Node
from ..._findings.finding import RDMA_TRAFFIC, Fault, Finding, Severity, on_node
from . import containers
from .limit_sources import Resource, explain_limit

MEMLOCK_LOW = Fault(
    "memlock-low",
    meaning="The job's user cannot register memory, or may lock less than 1 GiB.",
    fix="Change the line that sets the limit, provision with the tag `memlock`, give the container `--ulimit`, "
    "or give the pod `IPC_LOCK`. Under Slurm, set `PropagateResourceLimitsExcept=MEMLOCK`.",
    jobs_see="Call to ibv_reg_mr failed with error Cannot allocate memory",
)
SHM_SMALL = Fault(
    "shm-small",
    meaning="/dev/shm is not writable, or holds 64 MiB or less. A warning below 1 GB.",
    fix="Remount it larger, give the container `--shm-size`, or give the pod an `emptyDir` in memory.",
    jobs_see="Error while creating shared memory segment; Error: failed to extend /dev/shm/nccl-",
)
NOFILE_LOW = Fault(
    "nofile-low",
    meaning="A warning: the job may open fewer files than 512 and four for each rank of the fabric.",
    fix="Change the line that sets the limit, or provision with the tag `memlock`.",
    jobs_see="Too many open files",
)

_MIB, _GIB = 1 << 20, 1 << 30

# What the RDMA probes lock at most, which is also the kernel's default limit.
_PROBES_BYTES = 8 * _MIB
_FILES_BASE, _FILES_PER_RANK = 512, 4
# Podman 4 makes this much of `--shm-size 1g`.
_SHM_BYTES = 10**9


def format_size(size_bytes: int) -> str:
    return f"{size_bytes >> 20} MiB" if size_bytes >= _MIB else f"{size_bytes >> 10} KiB"


def _memlock(node: Node) -> Finding | None:
    job, limit = node.job, node.job.memlock_bytes.soft
    devices, attempts = [port.device for port in (*node.rail_ports.values(), *efa_ports(job))], job.rdma.verbs_attempts
    refused = [name for name in devices if name in attempts and attempts[name].failed_step == "register"]
    exempt = job.may_lock and not containers.is_root_by_accident(node) and not refused
    if not devices or limit is None or limit >= _GIB or exempt:
        return None
    evidence = []
    if refused:
        size, error = format_size(TEST_REGION_BYTES), attempts[refused[0]].error
        evidence.append(f"Registering {size} with {refused[0]} on {node.name} fails: {error}.")
        if not node.record.pod and (as_root := node.host.verbs_attempts.get(refused[0])) and not as_root.failed_step:
            root = "The node's own root" if job.uid == 0 else "Root"
            evidence.append(f"{root} can register it, so a test run as root will not show this.")
    causes, steps = explain_limit(node, Resource("memlock", "l", _GIB >> 10, "unlimited"))
    allowed = format_size(limit)
    summary = f"On {node.name}, {job.account} may lock only {allowed} of memory, but RDMA jobs pin gigabytes."
    blocks = RDMA_TRAFFIC if refused or limit < _PROBES_BYTES else None
    return MEMLOCK_LOW.on(node.name, summary, *steps, evidence=(*evidence, *causes), blocks=blocks)


def _open_files(node: Node, ranks: int) -> Finding | None:
    job = node.job
    limit, needed = job.open_files.soft, _FILES_BASE + _FILES_PER_RANK * ranks
    if limit is None or limit >= needed:
        return None
    causes, steps = explain_limit(node, Resource("nofile", "n", needed, "1048576"))
    summary = f"On {node.name}, {job.account} may open {limit} files, but a job of {ranks} ranks needs about {needed}."
    return NOFILE_LOW.on(node.name, summary, *steps, evidence=causes, severity="warning")


def _shared_memory(node: Node) -> Finding | None:
    shm = node.job.shared_memory
    # A tmpfs with no limit reports a size of 0.
    if shm.writable and not 0 < shm.size_bytes < _SHM_BYTES:
        return None
    prefix = "On"
    if shm.writable:
        what = f"/dev/shm holds {format_size(shm.size_bytes)}; NCCL and data loaders need 1 GB or more"
        text = "Resize /dev/shm to half of RAM, and put that in /etc/fstab too."
        steps = [on_node(node.name, text, "mount", "-o", "remount,size=50%", "/dev/shm")]
    else:
        what = f"{node.job.account} cannot write to /dev/shm"
        steps = [
            on_node(node.name, "Remount /dev/shm read-write.", "mount", "-o", "remount,rw", "/dev/shm"),
            on_node(node.name, "Make it writable by all users.", "chmod", "1777", "/dev/shm"),
        ]
    is_the_nodes = node.record.pod.node_shm if node.record.pod else shm == node.on_host.shared_memory
    if (container := containers.container_of(node)) and not is_the_nodes:
        prefix, steps = "In the container on", [container.shared_memory()]
    severity: Severity = "warning" if shm.writable and shm.size_bytes > 64 * _MIB else "error"
    return SHM_SMALL.on(node.name, f"{prefix} {node.name}, {what}.", *steps, severity=severity)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    ranks = sum(max(node.job.software.gpus_visible, 1) for node in fabric.nodes.values())
    for node in fabric.nodes.values():
        memlock = None if fabric.transport.over_tcp else _memlock(node)
        yield from filter(None, (memlock, _open_files(node, ranks), _shared_memory(node)))
