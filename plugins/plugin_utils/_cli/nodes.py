"""Work out from the options which nodes to test, and how to reach them."""

from __future__ import annotations

import argparse
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...module_utils._common.commands import first_match, read
from .._common.command import command
from .._common.errors import SettingsError
from .._common.ranges import fold_names
from .._config.container import as_in_step
from .._config.hostfile import expand_node_list, parse_hostfile, read_hostfile_text
from .._config.values import normalize_choice, parse_path, parse_text
from .._engine.job_context import allocation
from .._pods.job_pods import JobPods, find_pods
from .._sessions.slurm_job import SlurmJob, configuration, read_job
from .._sessions.ssh import Target

_USAGE = "Name the nodes with --nodes, --hostfile, --job or --pods, or run this inside a Slurm allocation."
_BY_SSH = "To use it, reach the nodes by ssh, with --ssh-config FILE or from outside the job."
_BANDWIDTH_S = 0.5
"""The default length of a bandwidth test in a job, whose GPUs are idle meanwhile."""


@dataclass(frozen=True)
class Nodes:
    targets: dict[str, Target]
    job: SlurmJob | None = None
    """The Slurm job in which a step reaches them, or None for ssh."""


def _running_job(text: str) -> SlurmJob:
    job = read_job(parse_text("--job", text, r"\d+([_+]\d+)?", "the id of a Slurm job"))
    if job.state not in ("RUNNING", "CONFIGURING"):
        raise SettingsError(f"The job {text} is {job.state.lower()}, and only a running job's nodes can be reached.")
    return job


def step_tasks() -> int:
    """Return in how many tasks srun has started this command, which is 1 outside a step.

    Under `srun --pty` only the first task has the user's shell. A batch script may inherit the variables of a step
    from which it was submitted, so the process that started the task is asked too.
    """
    tasks, task_pid = os.environ.get("SLURM_STEP_NUM_TASKS", "1"), os.environ.get("SLURM_TASK_PID")
    if not tasks.isdecimal() or ("SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"):
        return 1
    parent = first_match(r"^PPid:\s*(\d+)", read(f"/proc/{task_pid}/status"))
    return 1 if re.search(r"\.(batch|interactive)\]", read(f"/proc/{parent}/cmdline")) else int(tasks)


def _refuse_every_task() -> None:
    if (tasks := step_tasks()) > 1:
        raise SettingsError(
            f"srun has started this command in each of {tasks} tasks. It reaches all nodes by itself, so put it on a "
            "line of its own, without srun. If only one task runs it, add --job $SLURM_JOB_ID."
        )


def named_hosts(options: argparse.Namespace) -> dict[str, str | None] | None:
    """Return the hosts that the options list, each with its user."""
    if options.hostfile is not None:
        path = parse_path("--hostfile", options.hostfile)
        return parse_hostfile(str(path), read_hostfile_text(path))
    if options.nodes is None:
        return None
    return dict.fromkeys(expand_node_list(",".join(options.nodes.replace(",", " ").split())))


def _target(host: str, user: str | None, has_ssh_config: bool) -> Target:
    own = socket.gethostname()
    is_here = host == "localhost" or (host in (own, own.partition(".")[0]) and not has_ssh_config)
    return Target(None) if is_here and not user else Target(host, user)


def selected_pods(options: argparse.Namespace, variables: dict[str, Any]) -> JobPods:
    if options.ssh_config is not None:
        raise SettingsError("Pods are reached by kubectl, so --ssh-config cannot apply with --pods.")
    return find_pods("--pods", options.pods, variables)


def nodes_of_pods(options: argparse.Namespace, variables: dict[str, Any]) -> Nodes:
    """Return the nodes of `--pods`, and set the variables that validate them in pods, by default like those."""
    if (context := normalize_choice(variables.get("fabric_job_context") or "pod")) != "pod":
        raise SettingsError(f"--pods validates in pods, and fabric_job_context is {context}. Use --nodes for that.")
    job = selected_pods(options, variables)
    if not job.nodes:
        raise SettingsError("None of these pods has a node yet. `railyard explain --pods` says why.")
    variables["fabric_job_context"] = "pod"
    variables["fabric_job_pod"] = variables.get("fabric_job_pod") or job.template
    return Nodes({node: Target(node) for node in job.nodes})


def select_nodes(options: argparse.Namespace, user: str | None) -> Nodes:
    """Return the nodes. Those of an allocation are reached by srun, unless an option of ssh is given."""
    named, own_job, job = named_hosts(options), allocation(), None
    members = expand_node_list(os.environ.get("SLURM_JOB_NODELIST") or "") if own_job and named else []
    if options.job is not None:
        job = _running_job(options.job)
    elif own_job and (not named or named.keys() <= set(members)):
        if not named:
            _refuse_every_task()
        job = _running_job(own_job)
    if not (hosts := named or dict.fromkeys(job.nodes if job else ())):
        raise SettingsError(_USAGE)
    has_config = options.ssh_config is not None
    targets = {host: _target(host, own or user, has_config) for host, own in hosts.items()}
    if not job or has_config or user or any(hosts.values()):
        return Nodes(targets)
    if job.uid != os.getuid():
        raise SettingsError(
            f"The job {job.id} belongs to {job.user}, and only its owner can start a step in it. Run this as that "
            f"user, or reach its nodes by ssh with {command('--nodes', fold_names(job.nodes))}."
        )
    return Nodes(targets, job)


def job_variables(job: SlurmJob, variables: dict[str, Any], warn: Callable[[str], None]) -> dict[str, Any]:
    """Return the variables for a run in a step of the job, and refuse those that cannot apply there."""
    if (user := variables.get("fabric_job_user")) and user != job.user:
        raise SettingsError(f"A step runs as the job's owner, {job.user}, so remove fabric_job_user. {_BY_SSH}")
    if variables.get("fabric_nccl_tests") is not None:
        raise SettingsError(f"fabric_nccl_tests starts its own ranks, which a step cannot do, so remove it. {_BY_SSH}")
    if normalize_choice(variables.get("fabric_job_context")) == "login":
        raise SettingsError(f"A step has the job's limits, not a login's, so remove fabric_job_context. {_BY_SSH}")
    if job.component_of:
        warn(f"This tests one component of the heterogeneous job {job.component_of}. Give --job for each other one.")
    exported = os.environ.get("SRUN_EXPORT_ENV") or os.environ.get("SLURM_EXPORT_ENV") or "ALL"
    if "ALL" not in exported.upper().split(","):
        warn(
            "The probes get this script's variables, but under --export the job's tasks do only with srun --export=ALL."
        )
    own = {"validate_bandwidth_duration": _BANDWIDTH_S, **variables}
    own["fabric_job_context"] = own.get("fabric_job_context") or "srun"
    if "fabric_job_container" in own:
        own["fabric_job_container"] = as_in_step(own["fabric_job_container"])
    if not job.gres and "gpu" in configuration().get("GresTypes", "").split(","):
        # The job has asked for no GPUs, so Slurm hides them.
        own.setdefault("fabric_gpus", 0)
    # A job on part of the cluster lacks no node.
    own.pop("fabric_expected_nodes", None)
    return own
