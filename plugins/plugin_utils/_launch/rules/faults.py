"""The faults that the rules of several launchers find."""

from __future__ import annotations

from ..._findings.finding import Fault, Finding, Step
from ..._validation.diagnose.gpus import GPU_MISSING

RANK_LAYOUT = Fault(
    "rank-layout",
    check="launch",
    meaning="Ranks overlap, leave gaps or do not add up to the world size.",
    fix="Set each node's first rank to the number of GPUs on earlier nodes, and give all ranks the same world size.",
    jobs_see="Bootstrap Root : rank N of N ranks has already checked in",
    scope="job",
)
LAUNCHER_CONFIG = Fault(
    "launcher-config",
    check="launch",
    meaning="The launcher cannot use its hostfile, or lacks a tool or a variable.",
    fix="Fix the problem in the quoted line. DeepSpeed's hostfile needs `HOST slots=N` on each line.",
    jobs_see="Hostfile contains a bad entry; launcher 'pdsh' not installed",
    scope="job",
)


def no_gpu(host: str, detail: str) -> Finding:
    """Return a `gpu-missing` finding. `detail` continues its summary, and starts with its own punctuation."""
    step = Step(f"Leave {host} out of the job, or get its GPUs fixed.", for_admin=True)
    return Finding(GPU_MISSING, (host,), f"On {host}, the job sees no GPU{detail}.", (step,))
