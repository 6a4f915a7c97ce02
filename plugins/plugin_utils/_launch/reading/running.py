"""The jobs that run on the nodes, put together again from their processes."""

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
from ..process import CONTROLLER, Process, recognise
from ..words import is_known, variable


def _as_process(host: str, running: RunningProcess) -> Process | None:
    # Its words are text. One with the mark of an unknown piece would be printed as shell code.
    if not all(map(is_known, (running.directory, *running.argv, *running.environment.values()))):
        return None
    environment = {name: redact_value(name, value, variable) for name, value in running.environment.items()}
    if not (program := recognise(running.argv, environment)):
        return None
    process = Process(
        host, redact_argv(running.argv, variable), environment, program, (("cd", running.directory),), pid=running.pid
    )
    try:
        LAUNCHERS[program.launcher].refuse_unreadable(process)
    except SettingsError:
        return None
    return process


def _started_by_hand(scene: ClusterView) -> Iterator[Process]:
    """Those that no launcher on their node started, and DeepSpeed's ranks, whose launcher runs on one node only."""
    for host in (*scene.nodes, *{CONTROLLER} - scene.nodes.keys()):
        processes = {pid: process for pid, item in scene.running(host).items() if (process := _as_process(host, item))}
        for pid, item in scene.running(host).items():
            above = processes.get(item.parent or 0)
            if pid in processes and (not above or above.program.launcher == DeepSpeed.NAME):
                yield processes[pid]


def _job(scene: ClusterView, processes: list[Process], starters: list[Process]) -> Launcher:
    if "CROSS_RANK" not in processes[0].environment:
        return LAUNCHERS[processes[0].program.launcher](scene, processes)
    port = processes[0].environment.get("MASTER_PORT")
    own = [item for item in starters if DeepSpeed.settings(item).get("master-port", str(MASTER_PORT)) == port]
    # The controller may be one of the nodes.
    on_nodes = [item for item in own if item.host != CONTROLLER]
    return DeepSpeedRanks(scene, processes, [replace(item, environment={}) for item in on_nodes or own])


def running_jobs(scene: ClusterView) -> list[Launcher]:
    """Processes that look for one store are one job. So are parts of jobs of one size that disagree about it."""
    everything = list(_started_by_hand(scene))
    starters = [process for process in everything if process.program.launcher == DeepSpeed.NAME]
    by_store: dict[object, list[Process]] = defaultdict(list)
    for process in (item for item in everything if item not in starters and item.host in scene.nodes):
        store = _job(scene, [process], starters).endpoints.get(process)
        by_store[process.program.launcher, store or process].append(process)
    merged: dict[object, list[Process]] = defaultdict(list)
    for key, processes in by_store.items():
        job = _job(scene, processes, starters)
        merged[(job.NAME, job.roster.size) if job.roster and job.miscounted else key] += processes
    return [_job(scene, processes, starters) for processes in merged.values()]
