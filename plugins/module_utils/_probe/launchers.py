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
from .._common.commands import find_tool
from .._model.traffic import GroupRequest, LaunchRequest, RankResult
from .._observe.libnccl import NCCL_LOGGING
from .._observe.slurm import list_nodes
from .nccl_tests import SIZE_FACTOR, Output

Track = Callable[[Callable[[], None]], None]
"""Is given the way to end each process that starts."""

# On standard output the log would tear the table's rows.
_LOGGING = {**NCCL_LOGGING, "NCCL_DEBUG_FILE": "/dev/stderr"}
_GRACE_S = 10
# With its own 20 passes, a group that is only slow would run into the deadline and count as hung.
_PASSES = ("-w", "2", "-n", "5")


def _mpirun(order: GroupRequest, launch: LaunchRequest) -> list[str]:
    hosts = ",".join(f"{member.hostname}:{member.ranks}" for member in launch.members)
    passed_on = [*_LOGGING, *(name for name in ("LD_LIBRARY_PATH", *launch.variables) if name in os.environ)]
    placing = ["-np", str(order.world_size), "--host", hosts, "--bind-to", "none"]
    exports = [word for name in dict.fromkeys(passed_on) for word in ("-x", name)]
    return [*placing, "--timeout", str(math.ceil(order.deadline_s) + _GRACE_S), *exports]


def _srun(order: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str]) -> list[str]:
    hosts = (member.hostname.partition(".")[0] for member in launch.members)
    return [
        "--job-name=railyard",
        f"--nodelist={','.join(slurm_names.get(host, host) for host in hosts)}",
        f"--nodes={len(launch.members)}",
        f"--ntasks-per-node={order.local_ranks}",
        f"--immediate={math.ceil(order.timeout_s)}",
        f"--time={math.ceil(order.deadline_s / 60)}",
        "--kill-on-bad-exit=1",
        "--export=ALL",
        "--cpu-bind=none",
        *(["--exclusive"] if launch.exclusive else []),
    ]


def _is_srun(launch: LaunchRequest) -> bool:
    return os.path.basename(launch.launcher) == "srun"


def command(order: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str]) -> list[str]:
    """Return the launcher's command line. It has a time limit of its own, in case this process is killed first."""
    ours = _srun(order, launch, slurm_names) if _is_srun(launch) else _mpirun(order, launch)
    sweep = ["-b", str(order.sizes[0]), "-e", str(order.sizes[-1]), "-f", str(SIZE_FACTOR), "-g", "1", "-c", "1"]
    return [launch.launcher, *ours, *launch.options, launch.binary, *sweep, *_PASSES]


def _wait(process: subprocess.Popen[bytes], deadline_s: float) -> int | None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(deadline_s)
    # Asked politely, a launcher takes its ranks with it.
    for end in (process.terminate, process.kill):
        end()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
    return None


def _launch(
    order: GroupRequest, launch: LaunchRequest, slurm_names: dict[str, str], track: Track, deadline: float
) -> tuple[list[RankResult], bool]:
    """Run the launcher once. Return the ranks' results, and whether a GPU or RDMA may have been used."""
    output, lock, pipe = Output(launch.members, slurm_names), threading.Lock(), subprocess.PIPE
    process = subprocess.Popen(
        command(order, launch, slurm_names),
        executable=find_tool(launch.launcher),
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        env={**os.environ, **_LOGGING},
    )
    track(process.terminate)

    def follow(stream: str) -> None:
        for line in getattr(process, stream):
            with lock:
                output.read(line.decode(errors="replace"), stream)

    readers = Batch(follow, ["stdout", "stderr"], 2)
    status = _wait(process, deadline - time.monotonic())
    readers.results(5)
    with lock:
        return list(output.results(status)), output.used_hardware


def run_launcher(order: GroupRequest, launch: LaunchRequest, track: Track) -> list[RankResult]:
    """Run all_reduce_perf on the group, and return every rank's result.

    A launch that fails before any GPU or RDMA is used gets one retry, since MPI's start-up crashes now and then on
    healthy nodes. Both launches share the deadline, so one that was slow to fail gets none.
    """
    if not find_tool(launch.launcher):
        error = f"there is no {launch.launcher} in the job's login on {launch.members[0].hostname}"
        return [
            RankResult("nccl", rank, "unsupported", "launch", 0, error, None, ()) for rank in range(order.world_size)
        ]
    slurm_names = {node.hostname.partition(".")[0]: node.name for node in list_nodes()} if _is_srun(launch) else {}
    began, cancelled = time.monotonic(), threading.Event()
    track(cancelled.set)
    first, used_hardware = _launch(order, launch, slurm_names, track, began + order.deadline_s)
    has_time = time.monotonic() - began < order.join_timeout_s / 2
    errors = {rank.rank: (str(rank.error), *rank.log) for rank in first if rank.outcome == "failed"}
    if used_hardware or not errors or not has_time or cancelled.is_set():
        return first
    second, _used_hardware = _launch(order, launch, slurm_names, track, began + order.deadline_s)
    # A retry that tested nothing must not erase the failure.
    if any(rank.phase == "launch" or rank.outcome == "unsupported" for rank in second):
        return first
    return [replace(rank, failed_launch=errors.get(rank.rank, ())) for rank in second]
