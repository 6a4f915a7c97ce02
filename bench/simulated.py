"""Measure the `railyard` command's own CPU time and memory on simulated nodes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import NodeRecord

from bench.figures import BenchError, Figure
from bench.simulated_nodes import serving
from lab.host import PROJECT
from tests.support import synthetic

COMMAND = (sys.executable, str(PROJECT / "lab/bin/railyard"))
_SMALLEST = 4
"""A run on this many nodes stands for the fixed cost of starting."""
_FEW, _HALF_SILENT = 6, 1024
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


def _checked(size: int, command: Sequence[str], faulty: int = 0, silent: int = 0) -> Cost:
    """Return the cost of a run, after checking that it blames exactly the nodes that are at fault or never answer."""
    records = synthetic.large_cluster(size)
    records |= (bad := synthetic.with_many_faults({name: records[name] for name in list(records)[:faulty]}))
    hung = set(list(records)[:silent])
    run = validate(records, silent=hung, command=command)
    expected = {name: "unfit" if name in bad or name in hung else "fit" for name in records}
    statuses = {node["name"]: node["status"] for node in run.report["nodes"]} if run.report else {}
    is_right = statuses == expected and run.status == bool(bad or hung)
    if not is_right or not (bad or hung or all(check["status"] == "passed" for check in run.report["checks"])):
        output = "\n".join(line[:200] for line in run.output.splitlines()[:60])
        raise BenchError(f"{size} simulated nodes got the wrong verdict:\n{output}")
    return run.cost


def _median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def _describe(cost: Cost) -> str:
    return f"{cost.cpu_s:.2f} s of CPU, {cost.peak_bytes / 1e6:.0f} MB"


def _growth(measure: str, sizes: Sequence[int], amounts: Sequence[float], unit: str) -> Iterator[Figure]:
    """Compare the amount for each node, with and without the first amount, which is that of the smallest cluster."""
    for label, fixed, counted in (("", 0.0, 0), (", less that of starting", amounts[0], sizes[0])):
        small, large = ((amounts[at] - fixed) / (sizes[at] - counted) for at in (1, 2))
        result = f"{small:.3g} and {large:.3g} {unit}, {large / small - 1:+.0%}"
        name = f"Its {measure} for each of {sizes[1]:,} and {sizes[2]:,} nodes{label}"
        yield Figure(name, result, "+50%", large <= 1.5 * small)


def measure(small: int = 200, large: int = 2000) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        # As after `pip install`, the modules are compiled already. The first run does that.
        compiled = ("env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={cache}")
        command = (*compiled, "prlimit", "--nofile=1024:", *COMMAND)
        _checked(_SMALLEST, command)
        sizes, costs = (_SMALLEST, small, large), []
        for size, runs in zip(sizes, (5, 3, 1), strict=True):
            costs.append(_median(_checked(size, command) for _run in range(runs)))
            yield Figure(f"`railyard validate`, {size:,} simulated nodes with 8 rails", _describe(costs[-1]))
        yield from _growth("CPU time", sizes, [cost.cpu_s * 1e3 for cost in costs], "ms")
        yield from _growth("memory", sizes, [cost.peak_bytes / 1e3 for cost in costs], "kB")
        for faulty in (_FEW, large):
            yield Figure(f"{faulty:,} of the {large:,} nodes at fault", _describe(_checked(large, command, faulty)))
        cost = _checked(_HALF_SILENT, command, silent=_HALF_SILENT // 2)
        yield Figure(f"Half of {_HALF_SILENT:,} nodes never answer", f"ends in {cost.seconds:.0f} s; {_describe(cost)}")
