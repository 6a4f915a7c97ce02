"""Tell a node's supervisor where to start the agent: in the job's login, container, Slurm step or pod."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ...module_utils._common.codec import encode
from ...module_utils._observe.environment import is_inherited_by_step
from .._config.settings import Settings
from .._config.site_checks import parse_site_checks
from .._config.srun import second_step_options, srun_options, step_options
from .._config.values import parse_environment
from .._contexts.registry import context_of


def allocation() -> str | None:
    """Return the Slurm job inside which the controller runs."""
    job = os.environ.get("SLURM_JOB_ID", "")
    return job if job.isdecimal() else None


def job_node() -> str | None:
    """Return Slurm's name for this node, if the controller runs in a job's script or step and so has its limits."""
    return os.environ.get("SLURMD_NODENAME") if allocation() else None


def job_context(host: str, settings: Settings, variables: Mapping[str, Any], login: bool) -> dict[str, Any]:
    """Return the context for an observe request. Values that may be secret come from `variables`."""
    pythons = [settings.job_python] if settings.job_python else ["python3", "python"]
    container = settings.container and encode(context_of(settings.container).start(variables, pythons))
    # The controller is the host that submits, so the step gets its limits and variables.
    srun = settings.srun and {
        "options": srun_options(variables.get("fabric_job_srun_options"), allocation()),
        "second_step": second_step_options(step_options(variables.get("fabric_job_srun_options"))),
        "inventory_name": host,
        "limits": settings.srun.submitted,
        "environment": {name: value for name, value in os.environ.items() if is_inherited_by_step(name)},
    }
    site_checks = parse_site_checks(variables["fabric_site_checks"]) if settings.site_checks and login else {}
    return {
        "login": login,
        "container": container,
        "srun": srun,
        "pod": bool(settings.pod),
        "slurm_job": allocation(),
        "user": settings.job_user if login else None,
        "environment": parse_environment("fabric_job_env", variables.get("fabric_job_env") or {}),
        "site_commands": {check.name: command for check, command in site_checks.items()},
    }
