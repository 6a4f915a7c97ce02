"""Benchmarks on namespace nodes. One unit is the time of a playbook that pings the same nodes."""

from __future__ import annotations

import json
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bench.command import FORKS, KEEP_CONNECTIONS, TARGET_SIZES, Comparison
from bench.cpu import cpu_s, node_processes
from bench.figures import BenchError, Figure
from bench.task_log import logging_to, most_per_host, read_tasks
from lab import host
from lab.cluster import Cluster
from lab.network import RAILS

_SAMPLED_PATHS = 40
_VALIDATION_NEEDS = "hosts,env"
_PATHS_ONLY: dict[str, Any] = {"fabric_depth": "full", "fabric_skip_checks": ["bandwidth", "allreduce"]}
_PING = [{"hosts": "fabric", "gather_facts": False, "vars": {"ansible_pipelining": True}, "tasks": [{"ping": {}}]}]


class _Run(NamedTuple):
    seconds: float
    cpu_s: float
    output: str
    tasks: int


class Session:
    """A provisioned cluster with its connections open."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._size = len(cluster.nodes)
        self._paths = len(RAILS) * self._size * (self._size - 1)
        self._ping = cluster.directory / "ping.yml"
        self._ping.write_text(json.dumps(_PING))
        self._play("playbooks/provision.yml", "--tags", _VALIDATION_NEEDS)

    def _cpu_s(self) -> float:
        """Return the CPU seconds of Ansible and the nodes, without the persistent ssh connections."""
        nodes = (host.live_pid(self._cluster.directory / f"{node}.pid") for node in self._cluster.nodes)
        return cpu_s([os.getpid(), *node_processes(nodes)])

    def _play(self, playbook: str | Path, *options: str, passes: bool = True, **variables: Any) -> _Run:
        log = self._cluster.directory / "tasks.jsonl"
        environment, used_s, started = logging_to(log) | KEEP_CONNECTIONS, self._cpu_s(), time.monotonic()
        done = self._cluster.play(playbook, "--forks", str(FORKS), *options, environment=environment, **variables)
        seconds = time.monotonic() - started
        if passes != (done.returncode == 0):
            raise BenchError(f"{playbook} exited with {done.returncode}:\n{done.stdout[-4000:]}")
        return _Run(seconds, self._cpu_s() - used_s, done.stdout, most_per_host(read_tasks(log)))

    def _in_units(self, measure: Callable[[], _Run]) -> tuple[_Run, float, str]:
        before, run, after = self._play(self._ping), measure(), self._play(self._ping)
        units, in_cpu = 2 * run.seconds / (before.seconds + after.seconds), 2 * run.cpu_s / (before.cpu_s + after.cpu_s)
        times = f"{run.seconds:.0f} s; unit {before.seconds:.1f} s before, {after.seconds:.1f} s after"
        return run, units, f"{units:.1f} units ({times}); {in_cpu:.1f} in CPU time"

    def _report(self) -> Any:
        return json.loads((self._cluster.reports / "report.json").read_text())

    def _healthy(self) -> _Run:
        run = self._play("playbooks/validate.yml", **_PATHS_ONLY)
        tested = next(check["coverage"]["tested"] for check in self._report()["checks"] if check["name"] == "tcp")
        if tested != self._paths:
            raise BenchError(f"validate.yml tested {tested} of {self._paths} paths.")
        return run

    @cached_property
    def _validated(self) -> tuple[_Run, float, str]:
        return self._in_units(self._healthy)

    def _figure(self, measure: str, result: str, target: str, met: bool) -> Figure:
        """Return a figure. Small clusters get no target: their unit is mostly startup time, and they have few paths."""
        name = f"{measure}, {self._size} nodes"
        return Figure(name, result, target, met) if self._size >= min(TARGET_SIZES) else Figure(name, result)

    @property
    def tasks_per_host(self) -> int:
        return self._validated[0].tasks

    def validate(self) -> Iterator[Figure]:
        _run, units, text = self._validated
        yield self._figure(f"`validate.yml`, {self._paths:,} paths", text, "10 units", units <= 10)

    def soft_checks(self) -> Iterator[Figure]:
        """Compare a quick run of all checks with one that skips loss and cabling, in turn, three times each."""
        skipped: tuple[list[str], ...] = ([], ["loss", "cabling"])
        times = [
            [self._play("playbooks/validate.yml", fabric_skip_checks=item).seconds for item in skipped]
            for _ in range(3)
        ]
        with_them, without = (statistics.median(seconds) for seconds in zip(*times, strict=True))
        text = f"{with_them / without - 1:+.0%} ({with_them:.1f} s against {without:.1f} s)"
        name = f"What `loss` and `cabling` add to a healthy quick run, {self._size} nodes"
        yield Figure(name, text, "+25%", with_them <= 1.25 * without)

    def _against_loop(self, *options: str) -> tuple[float, str]:
        """Compare with a loop that logs in and opens one TCP connection per path. Its first path is not timed."""
        rng, seconds = random.Random(0), []
        for _ in range(_SAMPLED_PATHS + 1):
            address, started = rng.choice(RAILS).address(rng.randint(2, self._size)), time.monotonic()
            host.run("ssh", "-F", self._cluster.ssh_config, *options, "node1", f": < /dev/tcp/{address}/22")
            seconds.append(time.monotonic() - started)
        path_s = statistics.mean(seconds[1:])
        ratio = path_s * self._paths / self._validated[0].seconds
        return ratio, f"{ratio:.1f} times as fast (the loop takes {path_s:.2f} s a path)"

    def ssh_loop(self) -> Iterator[Figure]:
        ratio, text = self._against_loop()
        yield self._figure("`validate.yml` against a serial ssh loop", text, "10 times", ratio >= 10)
        kept = ("-M", "-S", str(self._cluster.directory / "control/loop"))
        host.run("ssh", "-F", self._cluster.ssh_config, *kept, "-o", "ControlPersist=60", "node1", "true")
        yield Figure("The same, with the loop's connection kept open", self._against_loop(*kept[1:])[1])

    def _with_dead_rails(self, count: int) -> _Run:
        """Validate while the switch drops all rail traffic of the first `count` nodes. Their links stay up."""
        ports = ", ".join(f'"{rail.port(number)}"' for rail in RAILS for number in range(1, count + 1))
        rules = "".join(f"{side} {{ {ports} }} drop; " for side in ("iifname", "oifname"))
        chain = f"chain faults {{ type filter hook forward priority 0; {rules}}}"
        self._cluster.switch.sh(f"nft 'table bridge lab {{ {chain}; }}'")
        try:
            run = self._play("playbooks/validate.yml", passes=False, **_PATHS_ONLY)
        finally:
            self._cluster.switch.reset(self._size)
        unfit = [node["name"] for node in self._report()["nodes"] if node["status"] == "unfit"]
        if unfit != self._cluster.nodes[:count]:
            raise BenchError(f"The first {count} nodes dropped all packets, and the report blames {unfit}.")
        return run

    def dead_rails(self) -> Iterator[Figure]:
        before = self._validated[0]
        faulty = {"One node drops": self._with_dead_rails(1), "Half drop": self._with_dead_rails(self._size // 2)}
        after = self._healthy()
        for who, run in faulty.items():
            more_s = run.seconds - statistics.mean((before.seconds, after.seconds))
            times = f"{run.seconds:.0f} s; healthy {before.seconds:.0f} s before, {after.seconds:.0f} s after"
            text = f"{more_s:+.0f} s ({times}); {run.tasks - before.tasks:+} tasks per host"
            yield Figure(f"{who} all packets on the rails, {self._size} nodes", text, "+20 s", more_s <= 20)

    def command(self) -> Iterator[Figure]:
        yield from Comparison(self._cluster).against_playbook()
        # That closed the connections, which the other measures have open.
        self._play(self._ping)

    def quick_command(self) -> Iterator[Figure]:
        return Comparison(self._cluster).against_ssh()

    def provision(self) -> Iterator[Figure]:
        self._play("playbooks/provision.yml", "--skip-tags", _VALIDATION_NEEDS)
        run, units, text = self._in_units(lambda: self._play("playbooks/provision.yml"))
        if run.output.count("changed=0") != self._size:
            raise BenchError(f"The second run of provision.yml changed something:\n{run.output[-4000:]}")
        yield Figure(f"Second run of `provision.yml`, {self._size} nodes", text, "20 units", units <= 20)
