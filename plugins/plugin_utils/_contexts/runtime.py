"""A container runtime that a node's login or Slurm step starts with a command line."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...module_utils._model.gpu_vendors import GpuVendor
from ...module_utils._model.job_start import ContainerStart
from .._common.command import Command, command
from .._config.container import ContainerConfig
from .._findings.finding import Step
from .context import JobContext


@dataclass(frozen=True)
class ContainerRuntime(JobContext):
    """Starts the probe where the job runs, and words each fix in the runtime's own options.

    The defaults suit a runtime for HPC, whose container is one more process of its caller: it has the caller's user,
    limits, network and host name.
    """

    config: ContainerConfig

    title: ClassVar[str]
    variable: ClassVar[str] = "fabric_job_container"
    """The variable in which the user gives the runtime's options."""
    provisioned_as: ClassVar[str]
    """The runtime's name in `containers_runtimes`."""
    missing_image: ClassVar[str]
    """A pattern for the runtime's error about an image that is not on the node."""

    @abstractmethod
    def start(self, variables: Mapping[str, Any], pythons: Sequence[str]) -> ContainerStart:
        """Return how a node starts one of these Pythons in the container. Options come from `variables`."""

    @abstractmethod
    def mount_option(self, path: str, *, read_only: bool) -> str:
        """Return the option that shows a path of the node at the same place in the container."""

    @abstractmethod
    def gpu_options(self, vendor: GpuVendor) -> str:
        """Return the options that give the container the node's GPUs."""

    @abstractmethod
    def fetch_image(self) -> tuple[str, Command | None]:
        """Return the advice for an image that is not on the node, and the command for it if there is one."""

    def option(self, text: str, arguments: str) -> Step:
        """Return a step that adds an option to the container's command line."""
        return Step(f"{text} Add this option to the job and to {self.variable}.", option=arguments)

    def without(self, text: str, options: str) -> Step:
        """Return a step that takes options off the container's command line."""
        return Step(f"{text} Remove {options} from the job and from {self.variable}.")

    def mount(self, text: str, path: str) -> Step:
        return self.option(text, self.mount_option(path, read_only=True))

    def device(self, text: str, path: str) -> Step:
        return self.option(text, self.mount_option(path, read_only=False))

    def shared_memory(self) -> Step:
        return self.option("Give the container the node's /dev/shm.", self.mount_option("/dev/shm", read_only=False))

    def pass_variable(self, name: str, _value: str) -> Step:
        return self.option(f"Pass {name} on to the container.", command("--env", name))

    def limit(self, _item: str, _value: str) -> Step | None:
        """Return the step that raises a resource limit, or None if the container has its caller's."""
        return None

    def is_capped_by_caller(self, _uid: int) -> bool:
        """Return whether the container's limits cannot exceed the hard limits of a caller with this user id."""
        return True
