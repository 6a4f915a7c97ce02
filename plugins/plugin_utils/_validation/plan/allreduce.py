"""Ranks, masters, sizes and deadlines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ....module_utils._model.snapshot import Software
from ....module_utils._model.traffic import GroupRequest, LaunchHost, LaunchRequest
from ..._cluster.topology import Fabric, Node
from ..._common.addresses import working_addresses
from ..._rounds import Request
from ..analysis.busbw import BYTES_PER_RANK
from ..analysis.isolation import FaultIsolation, isolations
from ..diagnose.diagnosis import Diagnosis
from .eligibility import NO_GPU, allreduce_skip_reason

BACKENDS = ("gloo", "nccl")

_KIB, _MIB = 1 << 10, 1 << 20


def sweep(backend: str, world_size: int, timeout_s: float, soft_roce: bool = False) -> dict[str, Any]:
    """Return the sizes to check and to time.

    A ring passes on one rank's share at a time, so a large one needs larger sizes to fill its links. Gloo and
    soft-RoCE are bound by the processors, and reach their full speed at small sizes.
    """
    counts = [1, 262_147]
    if backend == "gloo" or soft_roce:
        sizes, large, sweep_s = [4 * _KIB, 64 * _KIB, _MIB, 4 * _MIB, 16 * _MIB], _MIB, 0.4
    else:
        counts.append(16_777_259)
        sizes = [_KIB << 2 * step for step in range(12 if world_size > 256 else 11)]
        large, sweep_s = 64 * _MIB, min(10, timeout_s / 3)
    # A slow sweep ends at `large`, and must by then have a size that can be judged.
    while large < BYTES_PER_RANK * world_size:
        large *= 4
        sizes += [large] if large > sizes[-1] else []
    return {"sizes": tuple(sizes), "large_bytes": large, "sweep_s": sweep_s, "value_counts": tuple(counts)}


def _master_address(master: Node, alone: bool) -> str:
    on_rails = [place.address for place in master.rails.values()]
    choices = (*on_rails, *master.nccl.bootstrap(master.job), *working_addresses(master.job.network))
    return "127.0.0.1" if alone else next((address.ip for address in choices if address), "127.0.0.1")


def _program(software: Software, tool: str) -> dict[str, Any]:
    if tool == "libnccl" and software.libnccl:
        return {"python": software.libnccl.python, "libnccl": software.libnccl.path}
    return {"python": software.torch.python if software.torch else ""}


def _group(fabric: Fabric, nodes: list[Node], backend: str, delay_s: float) -> Iterator[tuple[str, GroupRequest]]:
    """`delay_s` is how much later than the first node the last may start."""
    master, timeout_s = nodes[0], nodes[0].settings.timeouts.allreduce_s
    if not (listening := master.record.listening):
        return
    sizes, launch = [node.job.software.gpus_visible if backend == "nccl" else 1 for node in nodes], None
    if backend == "nccl" and (tests := master.settings.nccl_tests):
        # srun gives every node the same number of tasks.
        sizes = [min(sizes)] * len(sizes) if tests.by_slurm else sizes
        members = tuple(LaunchHost(node.job.names.hostname, size) for node, size in zip(nodes, sizes, strict=True))
        only_idle = any(node.settings.load == "idle" for node in nodes)
        launch = LaunchRequest(
            tests.launcher, tests.options, tests.binary, master.settings.job_env_names, members, only_idle
        )
    tool = "nccl-tests" if launch else fabric.nccl_tool if backend == "nccl" else "torch"
    shared: dict[str, Any] = {
        "backend": backend,
        "tool": tool,
        "master": master.name,
        "master_address": _master_address(master, len(nodes) == 1),
        "master_port": listening.store_ports[backend],
        "world_size": sum(sizes),
        "join_timeout_s": round(max(node.settings.timeouts.startup_s for node in nodes) + delay_s),
        **sweep(backend, sum(sizes), timeout_s, soft_roce=fabric.transport == "soft_roce" and not launch),
    }
    first_rank = 0
    for node, size in zip(nodes, sizes, strict=True):
        yield (
            node.name,
            GroupRequest(
                **_program(node.job.software, tool),
                first_rank=first_rank,
                local_ranks=size,
                timeout_s=node.settings.timeouts.allreduce_s,
                launch=launch if node is master else None,
                **shared,
            ),
        )
        first_rank += size


def is_left_to_slurm(node: Node) -> bool:
    """Once srun starts the ranks, the node would take their job for other work. Slurm keeps others off it instead."""
    tests = node.settings.nccl_tests
    return bool(tests and tests.by_slurm) and any(group.tool == "nccl-tests" for group in node.record.groups)


def _waiting_s(parts: Iterable[Iterable[GroupRequest]]) -> float:
    """A node runs its groups one after the other. All nodes wait for the slowest, so that none expires meanwhile."""
    return max((sum(group.deadline_s + 30 for group in own) for own in parts), default=0)


def _orders(
    diagnosis: Diagnosis, fabric: Fabric, teams: dict[str, list[list[Node]]], idle: Iterable[str] = ()
) -> dict[str, Request]:
    if not any(teams.values()):
        return {}
    # Ansible starts the nodes a few at a time, and the first must wait for the last.
    records = diagnosis.observations.records.values()
    delay_s = 2 * sum(record.observe_s for record in records) / diagnosis.observations.invocation.forks
    parts: dict[str, list[GroupRequest]] = defaultdict(list, {name: [] for name in idle})
    for backend in BACKENDS:
        for nodes in teams.get(backend, ()):
            for name, group in _group(fabric, nodes, backend, delay_s):
                parts[name].append(group)
        # The next backend starts on each node when this one has ended there.
        delay_s += max((2 * own[-1].timeout_s for own in parts.values() if own), default=0)
    waiting_s = _waiting_s(parts.values())
    return {name: Request("start_allreduce", {"groups": own}, waiting_s) for name, own in parts.items()}


def _able(diagnosis: Diagnosis, fabric: Fabric, backend: str) -> list[list[Node]]:
    outcomes = {node: allreduce_skip_reason(diagnosis, fabric, node, backend) for node in fabric.nodes.values()}
    able = [node for node, outcome in outcomes.items() if not outcome]
    concerned = [node for node, outcome in outcomes.items() if outcome != NO_GPU]
    lost = any(diagnosis.observations.records[name].settings.fabric == fabric.name for name in diagnosis.lost)
    # A node left over from many would prove nothing about the fabric by reducing with itself.
    return [able] if able and len(able) >= min(2, len(concerned) + lost) else []


def start_orders(diagnosis: Diagnosis, fabric: Fabric, _token: str) -> dict[str, Request]:
    return _orders(diagnosis, fabric, {backend: _able(diagnosis, fabric, backend) for backend in BACKENDS})


def later_orders(
    choose: Callable[[FaultIsolation], list[tuple[str, ...]]], diagnosis: Diagnosis, fabric: Fabric, _token: str
) -> dict[str, Request]:
    """A node that sits this round out gets an order too, since the next may need it."""
    teams = {
        search.backend: [[fabric.nodes[name] for name in members] for members in choose(search)]
        for search in isolations(fabric)
    }
    return _orders(diagnosis, fabric, teams, (name for name, node in fabric.nodes.items() if node.record.groups))


def collect_orders(_diagnosis: Diagnosis, fabric: Fabric, _token: str) -> dict[str, Request]:
    running = {name: groups for name, node in fabric.nodes.items() if (groups := node.record.reducing) is not None}
    return dict.fromkeys(running, Request("collect_allreduce", timeout_s=_waiting_s(running.values())))
