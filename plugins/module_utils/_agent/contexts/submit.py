"""Execute srun from a login on the node, as if it had been run on the controller.

Slurm propagates srun's soft limits and environment to the job. Using those of a login on the node would hide a fault
on the submit host.
"""

from __future__ import annotations

import os
import resource
import shutil
from typing import Any

from ..._common.channel import send_to_parent
from ..._observe.environment import is_inherited_by_step
from ..._observe.limits import RESOURCES
from ..._observe.slurm import find_node, observe_slurm, read_configuration


def _set_limit(resource_id: int, wanted: int | None) -> tuple[int, int, int | None]:
    """Set a soft limit for srun to propagate.

    A limit above the login's hard limit cannot be set, so an unusual value is set as a placeholder, which enter.py
    recognises in the step.
    """
    hard = resource.getrlimit(resource_id)[1]
    soft = resource.RLIM_INFINITY if wanted is None else wanted
    if hard != resource.RLIM_INFINITY and (wanted is None or wanted > hard):
        soft = max(hard - 1, 0)
    resource.setrlimit(resource_id, (soft, hard))
    return resource_id, soft, wanted


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    srun = shutil.which("srun") or shutil.which("srun", path=arguments["environment"].get("PATH"))
    if not srun:
        send_to_parent(None)
        return
    os.environ.update(arguments["environment"], PATH=f"{os.path.dirname(srun)}:{os.environ.get('PATH', os.defpath)}")
    node = find_node(arguments["inventory_name"])
    slurm = observe_slurm(node.name, read_configuration())
    limits = [_set_limit(RESOURCES[item], limit["soft"]) for item, limit in arguments["limits"].items()]
    send_to_parent({"pid": os.getpid(), "state": node.state, "slurm": slurm, "limits": limits})
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not is_inherited_by_step(name) and name not in ("SLURM_JOB_ID", "SLURM_JOBID")
    }
    kept = {name: os.environ[name] for name in ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
    argv = ["srun", f"--nodelist={node.name}", *arguments["argv"]]
    os.execve(srun, argv, {**inherited, **kept, **arguments["environment"]})
