"""Apptainer, which runs the job as its caller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._model.gpu_vendors import GpuVendor
from ...module_utils._model.job_start import ContainerStart
from .._common.command import Command, command
from .._config.container import container_options
from .._config.values import split_options
from .._findings.finding import Step
from .runtime import ContainerRuntime

# Pages of help follow this line.
_WRONG_OPTION = r'^Error for command "exec": (.*)'


class Apptainer(ContainerRuntime):
    title = provisioned_as = "apptainer"
    inherits_variables = True
    missing_image = r"could not open image .*no such file"

    def start(self, variables: Mapping[str, Any], pythons: Sequence[str]) -> ContainerStart:
        # --sharens starts an instance, which outlives the command.
        _dropped, options = split_options(container_options(variables), "--sharens", ())
        commands = {python: ("apptainer", "exec", *options, self.config.image, python) for python in pythons}
        return ContainerStart(commands, cause=_WRONG_OPTION)

    def mount_option(self, path: str, *, read_only: bool) -> str:
        return f"--bind {path}:{path}:ro" if read_only else f"--bind {path}"

    def gpu_options(self, vendor: GpuVendor) -> str:
        return "--rocm" if vendor.container_devices else "--nv"

    def host_network(self) -> Step:
        return self.without("Use the node's network.", "--net, --network and --netns-path")

    def host_name(self) -> Step:
        return self.without("Give the container the node's host name.", "--hostname")

    def hidden_ports(self) -> Step:
        return self.without("Let the container see /sys/class/infiniband.", "--no-mount sys")

    def fetch_image(self) -> tuple[str, Command | None]:
        return "Copy the image to that path, or give its absolute path on a file system that all nodes have.", None

    def pass_variable(self, name: str, value: str) -> Step:
        # Apptainer cannot pass a variable on by name, and splits the option at commas as it would a line of CSV.
        pair = f'"{name}={value}"' if "," in value else f"{name}={value}"
        return self.option(f"Set {name} in the container as it is outside.", command("--env", pair))
