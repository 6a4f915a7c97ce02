"""IMEX, without which NCCL refuses to start on nodes that are joined by NVLink."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._model.gpu_health import IMEX_CHANNELS
from ..._cluster.topology import Fabric, Node
from ..._findings.finding import Fault, Finding, Step, on_node
from .containers import container_of

IMEX_UNAVAILABLE = Fault(
    "imex-unavailable",
    check="gpu",
    meaning="NVLink reaches other nodes, but the IMEX daemon is not ready or the job has no IMEX channel. "
    "A warning if no node has IMEX outside a job's step, since a scheduler may set it up for each job.",
    fix="Start nvidia-imex, and give the job a channel. NCCL_MNNVL_ENABLE=0 does without NVLink between nodes.",
)

_CHANNEL = f"{IMEX_CHANNELS}/channel0"
_PER_JOB = Step("If Slurm sets IMEX up for each job, change nothing and validate with fabric_job_context=srun.")
_CLAIM = Step(
    "Create a ComputeDomain of NVIDIA's DRA driver, and name its channel's template in the pod's resourceClaims and in "
    "the container's resources.claims. To do without NVLink between nodes, set NCCL_MNNVL_ENABLE to 0."
)


def _needs_imex(node: Node) -> bool:
    """Return whether NCCL will try NVLink between nodes, which only Grace systems have."""
    gpus, nccl = node.host.gpu_health.gpus if node.host.gpu_health else (), node.nccl
    joined = any(gpu.on_c2c and gpu.links_up != 0 and gpu.fabric and gpu.fabric.multi_node for gpu in gpus)
    no_p2p = nccl.integer("NCCL_P2P_DISABLE", 0) == 1 or nccl.text("NCCL_P2P_LEVEL") in ("LOC", "0")
    return joined and not no_p2p and all(nccl.integer(name, 1) for name in ("NCCL_MNNVL_ENABLE", "NCCL_CUMEM_ENABLE"))


def _problems(node: Node) -> Iterator[tuple[str, Step]]:
    if node.host.gpu_health and (error := node.host.gpu_health.imex_error):
        text = "List the nodes of the NVLink domain in /etc/nvidia-imex/nodes_config.cfg, and start the daemon."
        yield error, on_node(node.name, text, "systemctl", "restart", "nvidia-imex", disruptive=True)
    if node.job.imex_channels != ():
        return
    if node.record.pod:
        yield "the pod has no IMEX channel", _CLAIM
    elif _only_container_lacks_channel(node) and (container := container_of(node)):
        yield "the container has no IMEX channel", container.device("Pass a channel to the container.", _CHANNEL)
    else:
        text = (
            f"On {node.name}, let {node.job.account} read a channel. To have the driver make {_CHANNEL}, put "
            "`options nvidia NVreg_CreateImexChannel0=1` in /etc/modprobe.d, rebuild the initramfs and reboot."
        )
        yield f"{node.job.account} can use no channel in {IMEX_CHANNELS}", Step(text, for_admin=True)


def _only_container_lacks_channel(node: Node) -> bool:
    return bool(node.host_login and node.host_login.imex_channels and not node.job.imex_channels)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    if fabric.alone:
        return
    problems = {node: list(_problems(node)) for node in fabric.nodes.values() if _needs_imex(node)}
    # On a busy node, the scheduler may have set IMEX up for the job.
    works_somewhere = any(not own and not node.host.other_work for node, own in problems.items())
    for node, own in problems.items():
        if own:
            texts, steps = zip(*own, strict=True)
            summary = f"NVLink joins {node.name} to other nodes, but {' and '.join(texts)}, so NCCL cannot start."
            if node.record.pod and not works_somewhere:
                yield replace(IMEX_UNAVAILABLE.on(node.name, summary, *steps), scope="job")
            elif works_somewhere or node.slurm or _only_container_lacks_channel(node):
                yield IMEX_UNAVAILABLE.on(node.name, summary, *steps)
            else:
                yield IMEX_UNAVAILABLE.on(node.name, summary, _PER_JOB, *steps, severity="warning")
