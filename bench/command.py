"""Compare `railyard validate` with `validate.yml`, and with a parallel ssh, on the same namespace nodes."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from bench.cpu import cpu_s, node_processes, orphans_counted
from bench.figures import BenchError, Figure
from lab import host
from lab.cluster import JOB_USER, Cluster
from lab.network import RAILS
from tests.support.command import like_the_inventory

FORKS = 8
TARGET_SIZES = (64, 200)
# Otherwise Ansible's ssh connections close after 60 s, and a long run would have to open them again.
KEEP_CONNECTIONS = {"ANSIBLE_SSH_ARGS": "-C -o ControlMaster=auto -o ControlPersist=1h"}

# As in pdsh, and in the command itself.
_LOGINS_AT_ONCE = 32
_QUICK_PARTNERS = 5
_REPEATS = 3


class _Cost(NamedTuple):
    seconds: float
    controller_s: float
    """The CPU time of the program and of all that it started on this machine, such as ssh."""
    nodes_s: float


class Comparison:
    """Runs on a provisioned cluster. Each of them starts with no connection open."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._size = cluster, len(cluster.nodes)

    def _nodes_cpu_s(self) -> float:
        directory = self._cluster.directory
        return cpu_s(node_processes(host.live_pid(directory / f"{node}.pid") for node in self._cluster.nodes))

    def _cost(self, run: Callable[[], object]) -> _Cost:
        own_s, nodes_s = cpu_s([os.getpid()], own=False), self._nodes_cpu_s()
        with orphans_counted():
            started = time.monotonic()
            run()
            seconds = time.monotonic() - started
        return _Cost(seconds, cpu_s([os.getpid()], own=False) - own_s, self._nodes_cpu_s() - nodes_s)

    def _validation(self, argv: list[str], partners: int) -> _Cost:
        """Time a run, which must pass and test each node's paths to at least this many partners."""
        path, paths = self._cluster.reports / "report.json", len(RAILS) * self._size * min(partners, self._size - 1)
        path.unlink(missing_ok=True)

        def run() -> None:
            done = self._cluster.run_ansible(argv, environment=KEEP_CONNECTIONS)
            if done.returncode:
                raise BenchError(f"{argv[0]} exited with {done.returncode}:\n{done.stdout[-4000:]}")

        cost = self._cost(run)
        report = json.loads(path.read_text())
        tested = next(check["coverage"]["tested"] for check in report["checks"] if check["name"] == "tcp")
        if report["verdict"] != "pass" or tested < paths:
            raise BenchError(f"{argv[0]} tested {tested} of {paths} paths, with the verdict {report['verdict']}.")
        return cost

    def _command(self, depth: str, **variables: Any) -> _Cost:
        options = ["--load", "none", "--depth", depth, *like_the_inventory(self._cluster, **variables)]
        return self._validation(["railyard", "validate", *options], self._size if depth == "full" else _QUICK_PARTNERS)

    def _playbook(self) -> _Cost:
        self._cluster.disconnect()
        options = ["-i", str(self._cluster.inventory), f"--forks={FORKS}", "-e", "fabric_load=none fabric_depth=full"]
        argv = ["ansible-playbook", "playbooks/validate.yml", *options]
        return self._validation(argv, self._size)

    def _parallel_ssh(self) -> _Cost:
        def start_python(node: str) -> None:
            host.run("ssh", "-F", self._cluster.ssh_config, "-l", JOB_USER, node, "/usr/bin/python3 -c pass")

        with ThreadPoolExecutor(_LOGINS_AT_ONCE) as pool:
            return self._cost(lambda: list(pool.map(start_python, self._cluster.nodes)))

    def _figure(self, measure: str, result: str, target: str, met: bool) -> Figure:
        """Return a figure. Small clusters get no target, since their time is mostly the controller's start."""
        name = f"{measure}, {self._size} nodes"
        return Figure(name, result, target, met) if self._size >= min(TARGET_SIZES) else Figure(name, result)

    def against_playbook(self) -> Iterator[Figure]:
        playbook, command = self._playbook(), self._command("full")
        faster, share = playbook.seconds / command.seconds, command.controller_s / playbook.controller_s
        text = f"{faster:.1f} times as fast ({command.seconds:.1f} s against {playbook.seconds:.1f} s)"
        yield self._figure("`railyard validate` against `validate.yml`", text, "twice", faster >= 2)
        text = f"{share:.0%} ({command.controller_s:.1f} s against {playbook.controller_s:.1f} s)"
        yield self._figure("Its share of the playbook's CPU time on the controller", text, "20%", share <= 0.2)

    def _against(self, costs: tuple[_Cost, ...], baselines: tuple[_Cost, ...]) -> tuple[float, str]:
        own, ssh = (_Cost(*map(statistics.median, zip(*runs, strict=True))) for runs in (costs, baselines))
        own_ms, ssh_ms = (1000 * (cost.controller_s + cost.nodes_s) / self._size for cost in (own, ssh))
        times = f"{own.seconds:.1f} s against {ssh.seconds:.1f} s; CPU time a node {own_ms:.0f} against {ssh_ms:.0f} ms"
        return own.seconds / ssh.seconds, f"{own.seconds / ssh.seconds:.1f} times its time ({times})"

    def against_ssh(self) -> Iterator[Figure]:
        """Compare quick runs with a parallel ssh, in turn, all as the job's user."""
        turns = [
            (
                self._parallel_ssh(),
                self._command("quick", ansible_user=JOB_USER),
                self._command("quick", ansible_user=JOB_USER, fabric_skip_checks=["loss"]),
            )
            for _ in range(_REPEATS)
        ]
        ssh, whole, without_loss = zip(*turns, strict=True)
        ratio, text = self._against(whole, ssh)
        yield self._figure("`railyard validate` at quick depth against a parallel ssh", text, "3 times", ratio <= 3)
        yield Figure(f"The same without the check `loss`, {self._size} nodes", self._against(without_loss, ssh)[1])
