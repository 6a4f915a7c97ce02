"""Measure the `railyard` command's own CPU time and memory on simulated nodes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import NodeRecord

from bench.figures import BenchError, Figure
from bench.simulated_nodes import serving
from lab.host import PROJECT
from tests.support import synthetic

COMMAND = (sys.executable, str(PROJECT / "lab/bin/railyard"))
_SAMPLE_S = 0.02
_MAX_BYTES = 3e9


class Cost(NamedTuple):
    """What the command's process used, without its children."""

    cpu_s: float
    peak_bytes: float
    seconds: float


class Run(NamedTuple):
    status: int
    output: str
    report: Any
    cost: Cost


async def _cost_of(process: subprocess.Popen[bytes]) -> Cost:
    """Wait for the process to exit. The usage that wait4 returns would include the stand-ins for ssh."""
    own, started, peak_bytes = Path(f"/proc/{process.pid}"), time.monotonic(), 0
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", (own / "status").read_text()):
            peak_bytes = int(peak[1]) * 1024
        if peak_bytes > _MAX_BYTES:
            raise BenchError(f"The command was stopped, since it had taken {peak_bytes / 1e9:.1f} GB.")
        await asyncio.sleep(_SAMPLE_S)
    ticks = sum(map(int, (own / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return Cost(ticks / os.sysconf("SC_CLK_TCK"), peak_bytes, time.monotonic() - started)


def validate(
    records: Mapping[str, NodeRecord], *arguments: str, silent: Collection[str] = (), command: Sequence[str] = COMMAND
) -> Run:
    """Run `railyard validate` on nodes that have these snapshots, and on which every probe passes."""
    # This process has a socket for each node.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    async def run(directory: Path) -> Run:
        (directory / "hostfile").write_text("\n".join(records))
        # With --ssh-config, even a node that has this machine's name is reached through the stand-in.
        argv = [*command, "validate", "--hostfile", "hostfile", "--ssh-config", os.devnull, *arguments]
        environment = os.environ | {"PATH": f"{directory}:{os.environ['PATH']}"}
        async with serving(directory, records, silent):
            with (directory / "output").open("w") as output:
                process = subprocess.Popen(argv, cwd=directory, env=environment, stdout=output, stderr=output)
            with process, contextlib.ExitStack() as stack:
                stack.callback(process.kill)
                cost = await _cost_of(process)
        path = directory / "reports/report.json"
        report = json.loads(path.read_text()) if path.exists() else None
        return Run(process.returncode, (directory / "output").read_text(), report, cost)

    with tempfile.TemporaryDirectory() as name:
        return asyncio.run(run(Path(name)))
