"""Enroot, started by hand with `enroot start`, or by Slurm's plugin Pyxis with `srun --container-image`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils._model.gpu_vendors import GpuVendor
from ...module_utils._model.job_start import ContainerStart
from .._common.command import Command
from .._config.container import container_options
from .._config.srun import pyxis_options
from .._config.values import split_options
from .._findings.finding import Step
from .runtime import ContainerRuntime

# The image's own script runs its entry point, which may be the training job. Enroot takes another only from a file.
_START = """rc=$(mktemp) && trap 'rm "$rc"' EXIT && echo 'exec "$@"' > "$rc" && enroot start --rc "$rc" "$@\""""
# Enroot's hook for NVIDIA GPUs does nothing without the first.
_NVIDIA_VARIABLES = ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all")
# Pyxis prints Enroot's log, and Slurm then adds several lines that say nothing.
_PYXIS_CAUSE = r"pyxis: +((?:\[ERROR\]|enroot-\w+:|nvidia-container-cli:|--container).*)"
_ALL_PORTS = "MELLANOX_VISIBLE_DEVICES=all"
_SHOW_PORTS = "Show the container all of the node's NICs, whatever the image or a file in environ.d chooses."


class Enroot(ContainerRuntime):
    title = provisioned_as = "enroot"
    missing_image = r"\[ERROR\] (No such file or directory|Invalid argument): "

    def start(self, variables: Mapping[str, Any], pythons: Sequence[str]) -> ContainerStart:
        _dropped, options = split_options(container_options(variables), "", ("--rc",))
        return ContainerStart(
            {python: ("sh", "-c", _START, "sh", *options, self.config.image, python) for python in pythons}
        )

    def mount_option(self, path: str, *, read_only: bool) -> str:
        return f"--mount {path}:{path}{':none:x-create=auto,rbind,ro' if read_only else ''}"

    def _variable_options(self, *settings: str) -> str:
        return " ".join(f"--env {setting}" for setting in settings)

    def gpu_options(self, vendor: GpuVendor) -> str:
        mounts = " ".join(self.mount_option(path, read_only=False) for path in vendor.container_devices)
        return mounts or self._variable_options(*_NVIDIA_VARIABLES)

    def host_network(self) -> Step:
        return self.without("Use the node's network, with ENROOT_UNSHARE_NET off.", "--net")

    def host_name(self) -> Step:
        return self.without("Give the container the node's host name, with ENROOT_UNSHARE_UTS off.", "--uts")

    def hidden_ports(self) -> Step:
        return self.option(_SHOW_PORTS, self._variable_options(_ALL_PORTS))

    def fetch_image(self) -> tuple[str, Command | None]:
        return (
            "Give the path of a squashfs image that all nodes have, or run `enroot create` on each.",
            None,
        )


class Pyxis(Enroot):
    title = "Pyxis"
    variable = "fabric_job_srun_options"
    inherits_variables = True

    def start(self, variables: Mapping[str, Any], pythons: Sequence[str]) -> ContainerStart:
        options = pyxis_options(variables.get(self.variable))
        # A saved image and a named container would stay on the node. A name alone is of a container that exists.
        has_image = any(option.partition("=")[0] == "--container-image" for option in options)
        dropped = ("--container-save", "--container-name") if has_image else ("--container-save",)
        _dropped, kept = split_options(options, "", dropped)
        return ContainerStart({python: (python,) for python in pythons}, srun_options=tuple(kept), cause=_PYXIS_CAUSE)

    def option(self, text: str, arguments: str) -> Step:
        name, step = arguments.partition("=")[0], super().option(text, arguments)
        merge = f"If they have {name} already, add the value to its list after a comma, since only the last one counts."
        return replace(step, text=f"{step.text} {merge}")

    def mount_option(self, path: str, *, read_only: bool) -> str:
        return f"--container-mounts={path}:{path}{':ro' if read_only else ''}"

    def _variable_options(self, *settings: str) -> str:
        return f"--export=ALL,{','.join(settings)}"

    def host_network(self) -> Step:
        return self.without("Use the node's network, with ENROOT_UNSHARE_NET off.", "net in --container-unshare")

    def host_name(self) -> Step:
        return self.without("Use the node's host name, with ENROOT_UNSHARE_UTS off.", "uts in --container-unshare")

    def fetch_image(self) -> tuple[str, Command | None]:
        return "Give --container-image the path of a squashfs image that all nodes have.", None

    def pass_variable(self, name: str, _value: str) -> Step:
        return self.option(f"Pass {name} on to the container.", f"--container-env={name}")
