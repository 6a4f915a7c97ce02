"""The controller as the host that submits Slurm jobs."""

from __future__ import annotations

import os
from typing import Any

from ...module_utils._observe.environment import is_submitted
from .._config.srun import Srun, srun_options


def allocation() -> str | None:
    """The Slurm job inside which Ansible runs."""
    job = os.environ.get("SLURM_JOB_ID", "")
    return job if job.isdecimal() else None


def submission(srun: Srun, options: Any, host: str) -> dict[str, Any]:
    return {
        "options": srun_options(options, allocation()),
        "inventory_name": host,
        "limits": srun.submitted,
        "environment": {name: value for name, value in os.environ.items() if is_submitted(name)},
    }
