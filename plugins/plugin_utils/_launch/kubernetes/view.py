"""A job's future pods, as the models of the launchers see a cluster."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property

from ....module_utils._model.gpu_vendors import VISIBILITY_VARIABLES
from ....module_utils._model.launch import JobFacts
from ....module_utils._model.launch_files import AccelerateConfig, LaunchFiles
from ....module_utils._model.snapshot import Lookup
from ....module_utils._observe.launch_files import parse_accelerate_config
from ..._cluster.job_names import JobNames
from ..._cluster.job_pods import JobPod, Workload
from ..._cluster.observations import Observations
from ..._config.manifest import Manifest, gpus_of
from ..cluster_view import ClusterView
from ..launchers.accelerate import Accelerate
from ..process import Process
from ..words import is_known, quoted
from .containers import Container
from .reading import read_processes


class PodsView(ClusterView):
    """The hosts are pods, none of which is among `nodes`. A pod's name stands for the address that it will get."""

    SIZE_EVIDENCE = "If the job is meant to have another size, change its number of replicas instead."

    def __init__(self, manifest: Manifest, workload: Workload, names: JobNames) -> None:
        super().__init__(Observations({}))
        self.manifest, self.workload, self.names = manifest, workload, names
        self.pods = {pod.name: pod for pod in workload.pods}
        self.containers = {pod.name: Container(manifest, pod) for pod in workload.pods}

    @cached_property
    def processes(self) -> dict[str, list[Process]]:
        return {name: read_processes(item, self.workload) for name, item in self.containers.items()}

    def _accelerate_config(self, process: Process) -> AccelerateConfig:
        given, files = Accelerate.settings(process), self.containers[process.host].files
        path = given.get("config-file", "default_config.yaml")
        if (full := os.path.normpath(os.path.join(process.directory, path))) in files:
            return parse_accelerate_config(path, files[full])
        needs_none = "config-file" not in given and "num-machines" in given
        return AccelerateConfig(
            path if is_known(path) else quoted(path), error="it is not in the manifest", missing=needs_none
        )

    def facts(self, host: str) -> JobFacts:
        process = self.processes[host][0]
        config = self._accelerate_config(process) if process.program.launcher == Accelerate.NAME else None
        return JobFacts(launch_files=LaunchFiles(config))

    def targets(self, caller: JobPod, name: str) -> tuple[JobPod, ...]:
        """Return the pods that a name leads to. A pod has its own in /etc/hosts."""
        if name == caller.name and not caller.host_network:
            return (caller,)
        answer = self.names.lookup(name, caller)
        return answer.pods if answer else ()

    def resolve(self, host: str, name: str) -> Lookup:
        return Lookup(tuple(pod.name for pod in self.targets(self.pods[host], name)), None)

    def owners(self, address: str) -> list[str]:
        return [address] if address in self.pods else []

    def torch(self, host: str) -> None:
        """Return None, since the image is not read."""

    def why_no_gpu(self, process: Process) -> str:
        return (
            "its variables hide them" if gpus_of(self.pods[process.host].container) else "its container requests none"
        )

    def gpu_count(self, host: str, environment: Mapping[str, str]) -> int:
        listed = (environment[name].split(",") for name in VISIBILITY_VARIABLES if name in environment)
        counts = (len([item for item in items if item.strip() not in ("", "-1")]) for items in listed)
        return min((gpus_of(self.pods[host].container), *counts))
