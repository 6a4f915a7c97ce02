"""Run a site's own all_reduce_perf on all nodes of a group, from the first of them."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import threading
import time
from dataclasses import replace
from typing import Callable

from .._common.batch import Batch
from .._common.commands import find_tool, start
from .._model.traffic import GroupRequest, LaunchRequest, RankResult
from .._observe.libnccl import NCCL_LOGGING
from .._observe.slurm import list_nodes
from .nccl_tests import SIZE_FACTOR, NcclTestsOutput

OnCancel = Callable[[Callable[[], None]], None]
"""Registers a callback that stops a process when the round is cancelled."""

# On stdout, NCCL's log would be interleaved with the table's rows.
_LOGGING = {**NCCL_LOGGING, "NCCL_DEBUG_FILE": "/dev/stderr"}
_GRACE_S = 10
# With the default of 20 iterations, a group that is merely slow would miss the deadline and count as hung.
_ITERATIONS = ("-w", "2", "-n", "5")


def _mpirun(request: GroupRequest, launch: LaunchRequest) -> list[str]:
    hosts = ",".join(f"{member.hostname}:{member.ranks}" for member in launch.members)
    exported = [*_LOGGING, *(name for name in ("LD_LIBRARY_PATH", *launch.variables) if name in os.environ)]
    placement = ["-np", str(request.world_size), "--host", hosts, "--bind-to", "none"]
    exports = [argument for name in dict.fromkeys(exported) for argument in ("-x", name)]
    return [*placement, "--timeout", str(math.ceil(request.deadline_s) + _GRACE_S), *exports]


def _srun(request: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str]) -> list[str]:
    hosts = (member.hostname.partition(".")[0] for member in launch.members)
    return [
        "--job-name=railyard",
        f"--nodelist={','.join(slurm_names.get(host, host) for host in hosts)}",
        f"--nodes={len(launch.members)}",
        f"--ntasks-per-node={request.local_ranks}",
        f"--immediate={math.ceil(request.timeout_s)}",
        f"--time={math.ceil(request.deadline_s / 60)}",
        "--kill-on-bad-exit=1",
        "--export=ALL",
        "--cpu-bind=none",
        *(["--exclusive"] if launch.exclusive else []),
    ]


def _is_srun(launch: LaunchRequest) -> bool:
    return os.path.basename(launch.launcher) == "srun"


def command(request: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str]) -> list[str]:
    """Return the launcher's command line. It has a time limit of its own, in case this process is killed first."""
    options = _srun(request, launch, slurm_names) if _is_srun(launch) else _mpirun(request, launch)
    sweep = ["-b", str(request.sizes[0]), "-e", str(request.sizes[-1]), "-f", str(SIZE_FACTOR), "-g", "1", "-c", "1"]
    return [launch.launcher, *options, *launch.options, launch.binary, *sweep, *_ITERATIONS]


def _wait(process: subprocess.Popen[bytes], deadline_s: float) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(deadline_s)
    # Try SIGTERM first, which makes a launcher stop its ranks too.
    for stop in (process.terminate, process.kill):
        stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    return None


def _launch(
    request: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str], on_cancel: OnCancel, deadline: float
) -> tuple[list[RankResult], bool]:
    """Run the launcher once. Return the ranks' results, and whether a GPU or RDMA may have been used."""
    output, lock = NcclTestsOutput(launch.members, slurm_names), threading.Lock()
    process = start(command(request, launch, slurm_names), _LOGGING, executable=find_tool(launch.launcher))
    on_cancel(process.terminate)

    def follow(stream: str) -> None:
        for line in getattr(process, stream):
            with lock:
                output.read(line.decode(errors="replace"), stream)

    readers = Batch(follow, ["stdout", "stderr"], 2)
    status = _wait(process, deadline - time.monotonic())
    readers.results(5)
    with lock:
        return list(output.results(status)), output.used_hardware


def run_launcher(request: GroupRequest, launch: LaunchRequest, on_cancel: OnCancel) -> list[RankResult]:
    """Run all_reduce_perf on the group, and return every rank's result.

    A launch that fails before any GPU or RDMA is used gets one retry, since MPI's start-up crashes now and then on
    healthy nodes. Both launches share the deadline, so one that was slow to fail gets none.
    """
    if not find_tool(launch.launcher):
        error = f"{launch.launcher} was not found in the job's login on {launch.members[0].hostname}"
        return [
            RankResult("nccl", rank, "unsupported", "launch", 0, error, None, ()) for rank in range(request.world_size)
        ]
    slurm_names = {node.hostname.partition(".")[0]: node.name for node in list_nodes()} if _is_srun(launch) else {}
    started, cancelled = time.monotonic(), threading.Event()
    on_cancel(cancelled.set)
    first, used_hardware = _launch(request, launch, slurm_names, on_cancel, started + request.deadline_s)
    has_time = time.monotonic() - started < request.join_timeout_s / 2
    errors = {rank.rank: (str(rank.error), *rank.log) for rank in first if rank.outcome == "failed"}
    if used_hardware or not errors or not has_time or cancelled.is_set():
        return first
    second, _used_hardware = _launch(request, launch, slurm_names, on_cancel, started + request.deadline_s)
    # A retry that tested nothing must not erase the failure.
    if any(rank.phase == "launch" or rank.outcome == "unsupported" for rank in second):
        return first
    return [replace(rank, failed_launch=errors.get(rank.rank, ())) for rank in second]
