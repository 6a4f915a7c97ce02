"""The faults that the rules of several launchers find."""

from __future__ import annotations

from ..._findings.finding import Fault, Finding, Step
from ..._validation.diagnose.gpus import GPU_MISSING

RANK_LAYOUT = Fault(
    "rank-layout",
    check="launch",
    meaning="Ranks overlap, leave gaps or miss the world size.",
    fix="Start each node's ranks at the number of GPUs on the nodes before it, and give all ranks one world size.",
    jobs_see="Bootstrap Root : rank N of N ranks has already checked in",
    scope="job",
)
LAUNCHER_CONFIG = Fault(
    "launcher-config",
    check="launch",
    meaning="The launcher cannot use its hostfile, or lacks a tool or a variable.",
    fix="Correct what the quoted line names. DeepSpeed's hostfile has `HOST slots=N` on each line.",
    jobs_see="Hostfile contains a bad entry; launcher 'pdsh' not installed",
    scope="job",
)


def no_gpu(host: str, rest: str) -> Finding:
    step = Step(f"Leave {host} out of the job, or have its GPUs mended.", for_admin=True)
    return Finding(GPU_MISSING, (host,), f"On {host}, the job sees no GPU{rest}.", (step,))
