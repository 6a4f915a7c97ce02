"""Turn a login on the node into srun, as if that had been typed on the controller.

Slurm hands the soft limits and the variables of srun on to the job. Those of a login on the node would hide a fault of
the host that people submit from.
"""

from __future__ import annotations

import os
import resource
import shutil
from typing import Any

from ..._common.channel import send_to_parent
from ..._common.codec import encode
from ..._observe.environment import is_submitted
from ..._observe.limits import RESOURCES
from ..._observe.slurm import find_node, observe_slurm


def _carry(which: int, wanted: int | None) -> tuple[int, int, int | None]:
    """A limit above the login's own cannot be taken on. An odd one stands for it, and is known again in the step."""
    hard = resource.getrlimit(which)[1]
    soft = resource.RLIM_INFINITY if wanted is None else wanted
    if hard != resource.RLIM_INFINITY and (wanted is None or wanted > hard):
        soft = max(hard - 1, 0)
    resource.setrlimit(which, (soft, hard))
    return which, soft, wanted


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    srun = shutil.which("srun") or shutil.which("srun", path=arguments["environment"].get("PATH"))
    if not srun:
        send_to_parent(None)
        return
    os.environ.update(arguments["environment"], PATH=f"{os.path.dirname(srun)}:{os.environ.get('PATH', os.defpath)}")
    node = find_node(arguments["inventory_name"])
    slurm = observe_slurm(node.name)
    carried = [_carry(RESOURCES[item], limit["soft"]) for item, limit in arguments["limits"].items()]
    send_to_parent({"pid": os.getpid(), "state": node.state, "slurm": slurm, "carried": carried}, default=encode)
    own = {
        name: value
        for name, value in os.environ.items()
        if not is_submitted(name) and name not in ("SLURM_JOB_ID", "SLURM_JOBID")
    }
    kept = {name: os.environ[name] for name in ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER") if name in os.environ}
    argv = ["srun", f"--nodelist={node.name}", *arguments["argv"]]
    os.execve(srun, argv, {**own, **kept, **arguments["environment"]})
