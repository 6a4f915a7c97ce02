"""Parse the variable `fabric_job_container`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._common.errors import SettingsError
from .values import parse_choice, parse_command_options, parse_mapping, parse_text

_NAME = "fabric_job_container"
# Validation needs the container in the foreground, with plain pipes and under a name of its own.
_DROPPED_FLAG = re.compile(r"-[dit]+|--(detach|interactive|tty|rm|replace)(=\w+)?")
_DROPPED_WITH_VALUE = ("--name", "--entrypoint", "--restart", "--pull", "--cidfile")


@dataclass(frozen=True)
class ContainerConfig:
    """The job's container. Its options are omitted, because they may contain secrets and settings are saved."""

    runtime: str
    image: str


def _without_dropped_options(arguments: list[str]) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in _DROPPED_WITH_VALUE:
            next(remaining, None)
        elif not _DROPPED_FLAG.fullmatch(argument) and argument.partition("=")[0] not in _DROPPED_WITH_VALUE:
            yield argument


def parse_container_options(value: Mapping[str, Any]) -> list[str]:
    """Return the container's run options, without those that conflict with running the probe."""
    arguments = parse_command_options(f"{_NAME}.options", value.get("options") or [], "no `run`, image or command")
    return list(_without_dropped_options(arguments))


def parse_container(value: Any) -> ContainerConfig:
    if not value or not parse_mapping(_NAME, value, ("runtime", "image", "options")).get("image"):
        raise SettingsError(f"With fabric_job_context=container, {_NAME} must be {{runtime, image, options}}.")
    parse_container_options(value)
    return ContainerConfig(
        runtime=parse_choice(f"{_NAME}.runtime", value.get("runtime") or "docker", ("docker", "podman")),
        image=parse_text(f"{_NAME}.image", value["image"], r"[\w/]\S*", "an image name"),
    )
