"""Findings about a variable: where it gets its value, and how to remove it there."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ....module_utils._model.snapshot import Line
from ..._cluster.nccl import Nccl
from ..._cluster.topology import Node
from ..._common.text import join_names
from ..._contexts.context import JobContext
from ..._findings.finding import Fault, Finding, Provision, Step
from . import containers, pod_settings
from .edits import edit_line

_PROFILE = Provision("Write each node's own NCCL and Gloo settings.", "env", whole_cluster=True)


def _disable(node: Node, name: str, line: Line) -> Step:
    """Return a step that disables a variable by renaming it.

    That is safe in any kind of file, and keeps the old value visible.
    """
    text = f"Disable {name} on that line. If it comes from job_env_overrides, remove it there too."
    return edit_line(node, text, line, rf"s/\b{name}\b/OFF_&/")


def _comes_from_outside(node: Node, container: JobContext, name: str) -> bool:
    """Return whether a container has the variable from a file of the node, or from its caller."""
    setting, outside = node.nccl.settings[name], node.on_host
    if setting.line:
        return setting.line in outside.nccl_conf
    return container.inherits_variables and outside.environment.get(name) == setting.value


def origin(node: Node, name: str) -> tuple[str, list[Step]]:
    """Return where a variable is set, and the steps that remove it there."""
    if name in node.settings.job_env_names:
        return "fabric_job_env", [Step(f"Remove {name} from fabric_job_env, and from the job that sets it.")]
    if (pod := containers.pod_of(node)) and not pod_settings.is_from_node(node, pod, name):
        return pod_settings.origin(node, pod, name)
    line, outside = node.nccl.settings[name].line, node.on_host
    if (container := containers.container_of(node)) and not _comes_from_outside(node, container, name):
        where = f"{line} in the image" if line else "the image or the container's options"
        return where, [Step(f"Remove {name} from {where}.")]
    if node.slurm and not line:
        step = Step(f"Unset {name} in the shell from which you submit and validate.")
        return "the shell that submits the job", [step]
    lines = [line] if line else [line for line in outside.login_lines if line.text == name]
    if not lines:
        return "the login", [Step(f"Find what sets {name} when {outside.user} logs in to {node.name}, and remove it.")]
    # In nccl.conf, everything before the `=` is part of the name.
    identifier = re.findall(r"\w+", name)[-1]
    return join_names([str(line) for line in lines]), [_disable(node, identifier, line) for line in lines]


def _profile(node: Node, names: tuple[str, ...]) -> tuple[Step | Provision, ...]:
    container, outside = containers.container_of(node), node.on_host
    value = None if names[0].startswith("NCCL_") else outside.environment.get(names[0])
    if container and value and value != node.nccl.text(names[0]):
        return (container.pass_variable(names[0], value),)
    # Only NCCL reads a file on the node. The others' variables come from where the job is submitted.
    if node.slurm and (exported := [name for name in names if not name.startswith("NCCL_")]):
        return _PROFILE, Step(
            f"Export {join_names(exported)} in the shell from which you submit, "
            "with the value in the nodes' /etc/environment."
        )
    if not (container and names[0].startswith("NCCL_")):
        return (_PROFILE,)
    system_conf = containers.system_lines(node, outside)
    if system_conf & set(node.job.nccl_conf):
        return (_PROFILE,)
    return (*(() if system_conf else (_PROFILE,)), containers.profile(node, container))


def culprits(node: Node, names: tuple[str, ...], cured: Callable[[Nccl], object]) -> tuple[str, ...]:
    """Return the one variable whose removal cures the fault, or else all. The fix then leaves the others alone."""
    given = (name for name in names if name in node.nccl.settings)
    return next(((name,) for name in given if cured(node.nccl.without(name))), names)


def with_origins(node: Node, *names: str) -> tuple[str, ...]:
    """Return a line of evidence for each of the variables that is set."""
    given = (name for name in names if name in node.nccl.settings)
    return tuple(f"{name}={node.nccl.text(name)} comes from {origin(node, name)[0]}." for name in given)


def setting_finding(fault: Fault, node: Node, names: tuple[str, ...], summary: str, **details: Any) -> Finding:
    """Return a finding that blames these variables, with their origins and the steps that remove them."""
    steps = (step for name in names if name in node.nccl.settings for step in origin(node, name)[1])
    evidence = with_origins(node, *names) or (f"{names[0]} is not set.",)
    if set(names) & set(containers.missing_settings(node)):
        evidence += (containers.lacks_profile(node),)
    fix: tuple[Step | Provision, ...]
    if not (pod := containers.pod_of(node)):
        fix = (*steps, *_profile(node, names))
    elif step := pod_settings.interface_step(node, pod, names[0]):
        fix = (step,)
    else:
        fix = tuple(steps) or (Step(f"Set {names[0]} in the manifest, to the value that the other nodes' pods have."),)
    if pod and not any(pod_settings.is_from_node(node, pod, name) for name in names if name in node.nccl.settings):
        details.setdefault("scope", "job")
    return Finding(fault, (node.name,), f"On {node.name}, {summary}.", fix, evidence, **details)
