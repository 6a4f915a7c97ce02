"""Where a Slurm job's resource limit comes from: the host that submits it, or slurmd."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....module_utils._model.snapshot import Limit, Slurm
from ..._cluster.topology import Node
from ..._common.command import chained, command
from ..._config.srun import SrunConfig
from ..._findings.finding import Provision, Step
from .edits import sed

_ALL, _EXCEPT = "PropagateResourceLimits", "PropagateResourceLimitsExcept"
_RESTART = Provision(
    "Raise slurmd's limits, and restart it where they are low.",
    "memlock",
    variable='{"memlock_services": ["slurmd"]}',
    consent="memlock_restart_on",
)


def _propagation(slurm: Slurm) -> tuple[str, list[str]]:
    name, _equals, items = (slurm.propagation or f"{_ALL}=ALL").partition("=")
    return name, re.findall("[A-Z]+", items.upper())


def _is_propagated(slurm: Slurm, srun: SrunConfig, item: str) -> bool:
    name, items = (_ALL, srun.propagate.upper().split(",")) if srun.propagate else _propagation(slurm)
    return bool({"ALL", item.upper()} & set(items)) == (name == _ALL)


def _without_memlock(slurm: Slurm) -> str:
    """Return the setting that stops MEMLOCK from propagating. The two settings exclude each other."""
    name, items = _propagation(slurm)
    if name == _EXCEPT or "ALL" in items:
        return f"{_EXCEPT}={','.join([*(item for item in items if item not in ('ALL', 'NONE')), 'MEMLOCK'])}"
    return f"{_ALL}={','.join(item for item in items if item != 'MEMLOCK') or 'NONE'}"


def _keep_memlock(node: Node, slurm: Slurm) -> Step:
    """Return the step that edits slurm.conf. It is idempotent, since nodes may share the file."""
    setting = _without_memlock(slurm)
    if not (slurm.conf_path and slurm.conf_path.startswith("/")):
        return Step(f"As root, set {setting} in slurmctld's slurm.conf, and run `scontrol reconfigure`.")
    if line := slurm.conf_line:
        edit = sed(line.path, rf"{line.number}s/{_ALL}\w*\s*=\s*[A-Z_,]+/{setting}/I")
    else:
        edit = sed(slurm.conf_path, f"$a {setting}", f"/^{setting}$/d")
    reload = command("systemctl", "reload", "slurmd") if node.host.systemd else command("scontrol", "reconfigure")
    text = "Give jobs slurmd's limit. Make the same change on the login nodes and slurmctld's host."
    return Step(text, chained(command(*edit), reload), node.name)


def _why_propagated(slurm: Slurm, srun: SrunConfig) -> str:
    if srun.propagate:
        return f"srun has --propagate={srun.propagate}"
    if slurm.conf_line:
        return f"{slurm.conf_line} says {slurm.conf_line.text}"
    return f"{slurm.conf_path} has no {_EXCEPT}" if slurm.conf_path else f"it runs with {slurm.propagation or _ALL}"


def causes(
    node: Node, slurm: Slurm, srun: SrunConfig, item: str, flag: str, enough: int
) -> Iterator[tuple[str, Step | Provision]]:
    """Yield each cause of a low limit under Slurm, with its fix.

    `flag` and `enough` are as for ulimit. A job's hard limit is slurmd's, so that is known even if slurmd is hidden.
    """
    own, unit = (node.job.memlock_bytes, 1024) if item == "memlock" else (node.job.open_files, 1)

    def is_low(value: int | None) -> bool:
        return value is not None and value // unit < enough

    submitted = srun.submitted.get(item, Limit(None, None))
    inherited = is_low(submitted.soft) and _is_propagated(slurm, srun, item)
    slurmd = slurm.slurmd_limits.get(item, Limit(own.hard if inherited else own.soft, own.hard))
    if inherited and srun.submitted_on and is_low(submitted.hard):
        # That node's own finding has the fix.
        cause = f"The job's script has the limit of slurmd on {srun.submitted_on}, and passes it on to its steps."
        yield (
            cause,
            Step(f"Without root: submit the job so that its script runs elsewhere than on {srun.submitted_on}."),
        )
    elif inherited:
        cause = (
            f"Slurm gives jobs the soft limit of the host that submits them, here the controller's "
            f"`ulimit -{flag}` of {(submitted.soft or 0) // unit}, because {_why_propagated(slurm, srun)}."
        )
        if not is_low(submitted.hard) and not is_low(own.hard) and srun.submitted_on:
            # There the hard limit is slurmd's, whatever the submitter's was.
            text = f"Without root: put `ulimit -S -{flag} hard` in the job's script, before `railyard` and `srun`."
            yield cause, Step(text)
        elif not is_low(submitted.hard) and not is_low(own.hard):
            yield cause, Step(f"Without root: run `ulimit -S -{flag} hard` in the shell from which you submit.")
        elif not is_low(slurmd.soft):
            # NONE would do too, but slurmd's unlimited stack can crash NCCL.
            text = (
                "Without root: add `--propagate=STACK` to sbatch, "
                "srun and fabric_job_srun_options to get slurmd's limit."
            )
            yield cause, Step(text)
        if srun.propagate:
            yield cause, Step("Remove that --propagate from fabric_job_srun_options and from the job.")
        elif item == "memlock":
            yield cause, _keep_memlock(node, slurm)
        else:
            yield cause, Step("As root, raise the limit on the login nodes.")
    if is_low(slurmd.soft) or is_low(own.hard):
        cause = f"Jobs on {node.name} get their limit from slurmd, which was started with a low one."
        yield cause, _RESTART
