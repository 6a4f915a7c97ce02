"""Group the processes of a manifest's pods into jobs, each with the model of its launcher."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from ....module_utils._model.launch import TextFile
from ..._cluster.job_pods import Hostfile
from ..._common.text import grouped, join_names, unique
from ..._findings.finding import Step
from ..launchers.deepspeed import DeepSpeed
from ..launchers.kinds import job_of
from ..launchers.launcher import Launcher
from ..launchers.mpirun import Mpirun
from ..launchers.ranks import Fairseq
from ..launchers.unknown import UnknownLauncher
from ..own_part import is_whole_job
from ..process import UNKNOWN_PROGRAM, Process, identify_program
from .view import PodsView


class MpirunInPod(Mpirun):
    """mpirun with the hostfile that the controller mounts, and names in a variable."""

    cluster: PodsView

    def __init__(self, cluster: PodsView, process: Process, mounted: Hostfile) -> None:
        super().__init__(cluster, [process])
        self.mounted, self.is_hydra = mounted, mounted.is_hydra

    @classmethod
    def settings(cls, process: Process) -> dict[str, str]:
        own = process.environment
        names = ("OMPI_MCA_orte_default_hostfile", "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE")
        default = next((own[name] for name in names if name in own), "")
        return {"hostfile": default} | super().settings(process)

    @property
    def hostfile(self) -> TextFile:
        path, mounted = self.options["hostfile"], self.mounted
        if os.path.normpath(path) != mounted.path or self.written_hostfile:
            return TextFile(path, error="it is not the controller's")
        return TextFile(path, mounted.lines)

    @cached_property
    def node_of(self) -> dict[str, str]:
        return {entry: self.mounted.hosts[entry].name for entry in self.slots if entry in self.mounted.hosts}

    def set_slots(self, count: int) -> Step:
        return Step(f"Set {self.mounted.slots_field} to {count}.")

    def gloo_reason(self, process: Process) -> None:
        """Return None, since the address that Gloo will choose is not known."""


class FairseqInPod(Fairseq):
    def by_slurm(self, process: Process) -> bool:
        return False


def _as_fairseq(view: PodsView, process: Process) -> Process:
    """Return fairseq as the launcher if it has several GPUs, of which the pod's RANK would have it use only one."""
    program = identify_program(process.argv, {})
    is_fairseq = process.program.launcher == "env://" and program and program.launcher == Fairseq.NAME
    has_more = view.gpu_count(process.host, {}) > 1 and len(view.processes[process.host]) == 1
    if not (program and is_fairseq and has_more):
        return process
    fairseq = replace(process, program=program)
    return process if Fairseq.settings(fairseq).get("distributed-world-size") == "1" else fairseq


def _job(view: PodsView, processes: list[Process]) -> Launcher:
    kinds = unique(process.program.launcher for process in processes)
    if kinds[1:]:
        return UnknownLauncher(view, processes, f"the pods run {join_names(kinds)}, so their ranks are not checked")
    if kinds[0] == Fairseq.NAME:
        return FairseqInPod(view, processes)
    is_modelled = kinds[0] not in ("DeepSpeed", "BytePS", "mpirun", "srun")
    if is_modelled and not isinstance(job := job_of(view, processes), DeepSpeed):
        return job
    return UnknownLauncher(
        view, processes, f"the hosts and ranks of {kinds[0]} are not checked in a {view.manifest.kind}"
    )


def _is_by_itself(view: PodsView, job: Launcher) -> bool:
    """Return whether the pods of one batch Job are a whole job, whose store is among them."""
    targets = (view.resolve(process.host, item.address).addresses for process, item in job.known_endpoints.items())
    return is_whole_job(job) and all(set(own) <= set(job.hosts) for own in targets)


def jobs_of(view: PodsView) -> Iterator[Launcher]:
    """Yield the jobs. There are several if a JobSet's Jobs each have their own ranks."""
    manifest, hostfile = view.manifest, view.workload.hostfile
    if hostfile:
        first = view.processes[hostfile.launcher.name][0]
        is_mpirun = first.program.launcher == Mpirun.NAME
        yield MpirunInPod(view, first, hostfile) if is_mpirun else _job(view, [replace(first, program=UNKNOWN_PROGRAM)])
        return
    roles = {template.role for template in manifest.training_templates}
    processes = [
        _as_fairseq(view, process)
        for name, pod in view.pods.items()
        for process in view.processes[name]
        if pod.template.role in roles or not pod.group or process.program != UNKNOWN_PROGRAM
    ]
    groups = grouped((view.pods[process.host].group, process) for process in processes).values()
    if len(groups) > 1 and all(_is_by_itself(view, _job(view, own)) for own in groups):
        yield from (_job(view, own) for own in groups)
    elif processes:
        yield _job(view, processes)
