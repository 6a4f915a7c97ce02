"""Docker and Podman, whose containers have a network, limits and a user of their own."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._model.gpu_vendors import GpuVendor
from ...module_utils._model.job_start import ContainerStart
from .._common.command import Command, command, operands
from .._config.container import container_options
from .._config.values import split_options
from .._findings.finding import Step
from .runtime import ContainerRuntime

# Validation needs the container in the foreground, with plain pipes and under a name of its own.
_DROPPED_FLAGS = r"-[dit]+|--(detach|interactive|tty|rm|replace)(=\w+)?"
_DROPPED_WITH_VALUE = ("--name", "--entrypoint", "--restart", "--pull", "--cidfile")


class Docker(ContainerRuntime):
    title = provisioned_as = "docker"
    chooses_user = True
    missing_image = r"image not known|no such image"

    def start(self, variables: Mapping[str, Any], pythons: Sequence[str]) -> ContainerStart:
        runtime, name = self.config.runtime, f"railyard-{os.urandom(6).hex()}"
        _dropped, options = split_options(container_options(variables), _DROPPED_FLAGS, _DROPPED_WITH_VALUE)
        run = (runtime, "run", "--rm", "--interactive", "--pull=never", f"--name={name}")
        # The image's entry point may be the training job.
        commands = {python: (*run, f"--entrypoint={python}", *options, self.config.image) for python in pythons}
        return ContainerStart(commands, remove=(runtime, "rm", "--force", name), chooses_user=self.chooses_user)

    def mount_option(self, path: str, *, read_only: bool) -> str:
        return f"--volume {path}:{path}{':ro' if read_only else ''}"

    def gpu_options(self, vendor: GpuVendor) -> str:
        return " ".join(f"--device {path}" for path in vendor.container_devices) or "--gpus all"

    def host_network(self) -> Step:
        return self.option("Use the host network, instead of any other --network.", "--network host")

    def host_name(self) -> Step:
        return self.option("Give the container the node's host name, instead of any --hostname.", "--uts host")

    def hidden_ports(self) -> Step:
        return self.without("Let the container see /sys/class/infiniband.", "any mount over /sys")

    def fetch_image(self) -> tuple[str, Command | None]:
        text = "Pull the image as the user who runs it. Validation does not pull images."
        return text, command(self.config.runtime, "pull", *operands(self.config.image))

    def device(self, text: str, path: str) -> Step:
        return self.option(text, f"--device {path}")

    def shared_memory(self) -> Step:
        return self.option("Give the container more shared memory.", "--shm-size 16g")

    def limit(self, item: str, value: str) -> Step:
        return self.option("Raise the container's limit.", f"--ulimit {item}={value}:{value}")

    def is_capped_by_caller(self, _uid: int) -> bool:
        return False


class Podman(Docker):
    title = provisioned_as = "podman"

    def is_capped_by_caller(self, uid: int) -> bool:
        return uid != 0
