"""The faults that the rules of several launchers find."""

from __future__ import annotations

from ..._diagnose.finding import Fault, Finding, Step
from ..._diagnose.gpus import GPU_MISSING

RANK_LAYOUT = Fault(
    "rank-layout",
    check="launch",
    meaning="Ranks overlap, leave gaps or miss the world size.",
    fix="Start each node's ranks at the number of GPUs on the nodes before it, and give all ranks one world size.",
    jobs_see="a hang at the start, or NCCL's `rank 3 of 8 ranks has already checked in`",
    scope="job",
)
LAUNCHER_CONFIG = Fault(
    "launcher-config",
    check="launch",
    meaning="The launcher cannot use its hostfile, or lacks a tool or a variable.",
    fix="Correct what the quoted line names. DeepSpeed's hostfile has `HOST slots=N` on each line.",
    jobs_see="an error of the launcher, or ranks that never start",
    scope="job",
)


def no_gpu(host: str, rest: str) -> Finding:
    step = Step(f"Leave {host} out of the job, or have its GPUs mended.", for_admin=True)
    return Finding(GPU_MISSING, (host,), f"On {host}, the job sees no GPU{rest}.", (step,))
