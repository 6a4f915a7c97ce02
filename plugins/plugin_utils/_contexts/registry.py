"""The job context of each runtime."""

from __future__ import annotations

from .._config.container import ContainerConfig, Runtime
from .apptainer import Apptainer
from .docker import Docker, Podman
from .enroot import Enroot, Pyxis
from .runtime import ContainerRuntime

CONTEXTS: dict[Runtime, type[ContainerRuntime]] = {
    "docker": Docker,
    "podman": Podman,
    "apptainer": Apptainer,
    "enroot": Enroot,
    "pyxis": Pyxis,
}


def context_of(config: ContainerConfig) -> ContainerRuntime:
    return CONTEXTS[config.runtime](config)
