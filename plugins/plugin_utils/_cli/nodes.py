"""Work out from the options which nodes to test, and how to reach them."""

from __future__ import annotations

import argparse
import os
import socket
from dataclasses import dataclass

from ...module_utils._common.commands import run
from .._common.errors import SettingsError
from .._config.hostfile import expand_node_list, parse_hostfile, read_hostfile_text
from .._config.values import parse_path, parse_text
from .._engine.job_context import allocation
from .._sessions.ssh import Target

_USAGE = "Name the nodes with --nodes, --hostfile or --job, or run this inside a Slurm allocation."


@dataclass(frozen=True)
class Nodes:
    targets: dict[str, Target]
    job: str | None = None
    """The Slurm job in which a step reaches them, or None for ssh."""


def _running_job(text: str) -> tuple[str, list[str]]:
    """Return the number and the nodes of a job. A task of a job array has a number of its own."""
    job = parse_text("--job", text, r"\d+([_+]\d+)?", "the id of a Slurm job")
    output = run(["squeue", "--noheader", f"--jobs={job}", "--states=all", "--format=%A %T %N"])
    if not output.ok or len(rows := output.text.splitlines()) != 1:
        raise SettingsError(f"squeue does not list one job {job}: {' '.join(output.text.split())[:300] or 'none'}")
    number, state, *nodes = rows[0].split()
    if state != "RUNNING":
        raise SettingsError(f"The job {job} is {state.lower()}, and only a running job's nodes can be reached.")
    return number, expand_node_list(nodes[0])


def _named_hosts(options: argparse.Namespace) -> dict[str, str | None] | None:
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


def select_nodes(options: argparse.Namespace, user: str | None) -> Nodes:
    """Return the nodes. Those of an allocation are reached by srun, unless an option of ssh is given."""
    job, allocated = allocation(), os.environ.get("SLURM_JOB_NODELIST")
    if options.job is not None:
        job, members = _running_job(options.job)
    else:
        members = expand_node_list(allocated) if job and allocated else []
    if not (hosts := _named_hosts(options) or dict.fromkeys(members)):
        raise SettingsError(_USAGE)
    has_config = options.ssh_config is not None
    targets = {host: _target(host, own or user, has_config) for host, own in hosts.items()}
    by_srun = hosts.keys() <= set(members) and not (has_config or user or any(hosts.values()))
    return Nodes(targets, job if by_srun else None)
