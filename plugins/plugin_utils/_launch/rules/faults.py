"""The faults that the rules of several launchers find."""

from __future__ import annotations

from functools import partial

from ..._findings.finding import Fault, Finding, Step
from ..._validation.diagnose.gpus import GPU_MISSING
from ..launchers.launcher import RELAUNCH
from ..process import Process

job_fault = partial(Fault, check="launch", scope="job")
"""Define a fault in one job's launch."""

RANK_LAYOUT = job_fault(
    "rank-layout",
    meaning="Ranks overlap, leave gaps or do not add up to the world size.",
    fix="Set each node's first rank to the number of GPUs on earlier nodes, and give all ranks the same world size.",
    jobs_see="Bootstrap Root : rank N of N ranks has already checked in",
)
LAUNCHER_CONFIG = job_fault(
    "launcher-config",
    meaning="The launcher cannot use its command line or its hostfile, or lacks a file, a tool or a variable.",
    fix="Fix the problem in the quoted line. DeepSpeed's hostfile needs `HOST slots=N` on each line.",
)
REPLICA_MISMATCH = job_fault(
    "replica-mismatch",
    meaning="The pod templates of one job differ in their GPUs, RDMA devices or networks. An error if some lack "
    "the secondary networks.",
    fix="Give every replica that has ranks the same resources and networks.",
)
RANK_STALLED = job_fault(
    "rank-stalled",
    meaning="The job makes no progress, because its ranks wait for one that has not reached their collective.",
    fix="Look at what that rank is doing: it is usually waiting for its data, a file system or a lock.",
    jobs_see="Watchdog caught collective operation timeout",
)
COLLECTIVE_MISMATCH = job_fault(
    "collective-mismatch",
    meaning="The ranks have called different collectives, or the same one with different sizes.",
    fix="Make every rank call the same collectives in the same order. Look for a branch on the rank or on its data.",
    jobs_see="Watchdog caught collective operation timeout",
)
JOB_CRASHED = job_fault(
    "job-crashed",
    meaning="A rank died of something other than the network, such as a lack of memory, an exception or a signal.",
    fix="Fix the first rank's error. The other ranks' network errors follow from it.",
)


def needs_relaunch(fault: Fault, process: Process, problem: str, *evidence: str) -> Finding:
    """Return a finding about one process, whose fix is to start the job with the corrected commands."""
    return Finding(fault, (process.host,), f"On {process.host}, {problem}.", (RELAUNCH,), evidence)


def no_gpu(host: str, detail: str) -> Finding:
    """Return a `gpu-missing` finding. `detail` continues its summary, and starts with its own punctuation."""
    step = Step(f"Leave {host} out of the job, or get its GPUs fixed.", for_admin=True)
    return Finding(GPU_MISSING, (host,), f"On {host}, the job sees no GPU{detail}.", (step,))
