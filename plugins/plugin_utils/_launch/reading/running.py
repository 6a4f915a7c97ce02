"""Reconstruct the jobs that run on the nodes from their processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ....module_utils._common.redaction import redact_argv, redact_value
from ....module_utils._model.launch import RunningProcess
from ..._common.errors import SettingsError
from ..cluster_view import ClusterView
from ..launchers.deepspeed import DeepSpeed
from ..launchers.deepspeed_ranks import DeepSpeedRanks
from ..launchers.kinds import LAUNCHERS
from ..launchers.launcher import MASTER_PORT, Launcher
from ..process import CONTROLLER, Process, identify_program
from ..words import is_known, variable


def _as_process(host: str, running: RunningProcess) -> Process | None:
    # These strings are literal. One that contained the marker of an unknown part would be printed as shell code.
    if not all(map(is_known, (running.directory, *running.argv, *running.environment.values()))):
        return None
    environment = {name: redact_value(name, value, variable) for name, value in running.environment.items()}
    if not (program := identify_program(running.argv, environment)):
        return None
    argv = redact_argv(running.argv, variable)
    process = Process(host, argv, environment, program, (("cd", running.directory),), pid=running.pid)
    try:
        LAUNCHERS[program.launcher].check_readable(process)
    except SettingsError:
        return None
    return process


def _top_level_processes(cluster: ClusterView) -> Iterator[Process]:
    """Yield the processes that no launcher on their node started.

    DeepSpeed's ranks are included, because its launcher runs on only one node.
    """
    for host in (*cluster.nodes, *{CONTROLLER} - cluster.nodes.keys()):
        running = cluster.running(host)
        processes = {pid: process for pid, item in running.items() if (process := _as_process(host, item))}
        for pid, process in processes.items():
            parent = processes.get(running[pid].parent or 0)
            if not parent or parent.program.launcher == DeepSpeed.NAME:
                yield process


def _job(cluster: ClusterView, processes: list[Process], launchers: list[Process]) -> Launcher:
    if "CROSS_RANK" not in processes[0].environment:
        return LAUNCHERS[processes[0].program.launcher](cluster, processes)
    port = processes[0].environment.get("MASTER_PORT")
    own = [item for item in launchers if DeepSpeed.settings(item).get("master-port", str(MASTER_PORT)) == port]
    # The controller may be one of the nodes.
    on_nodes = [item for item in own if item.host != CONTROLLER]
    return DeepSpeedRanks(cluster, processes, [replace(item, environment={}) for item in on_nodes or own])


def running_jobs(cluster: ClusterView) -> list[Launcher]:
    """Group the running processes into jobs.

    Processes that look for the same store are one job. So are incomplete jobs of the same size that disagree about the
    store.
    """
    top_level = list(_top_level_processes(cluster))
    launchers = [process for process in top_level if process.program.launcher == DeepSpeed.NAME]
    by_store: dict[object, list[Process]] = defaultdict(list)
    for process in (item for item in top_level if item not in launchers and item.host in cluster.nodes):
        store = _job(cluster, [process], launchers).endpoints.get(process)
        by_store[process.program.launcher, store or process].append(process)
    merged: dict[object, list[Process]] = defaultdict(list)
    for key, processes in by_store.items():
        job = _job(cluster, processes, launchers)
        merged[(job.NAME, job.rank_table.size) if job.rank_table and job.has_wrong_size else key] += processes
    return [_job(cluster, processes, launchers) for processes in merged.values()]
