"""Install the health check's programs and the node's reference, and tell whether Slurm still runs them."""

from __future__ import annotations

import contextlib
import os
import re
from functools import partial
from typing import Any

from ..._common.codec import decode
from ..._common.commands import find_tool, read
from ..._health.compare import compare
from ..._model.reference import NodeReference
from ..boot_service import PROGRAMS, install_program, safe_python
from ..boot_settings import read_settings
from ..change import Change, ChangeSet, Machine, ProvisionError
from ..managed_files import edits_for, find_unsafe_path, header
from .settings import ROLE, HealthCheckSettings

_DIRECTORY = f"{PROGRAMS}/{ROLE}"
_SCRIPTS = ("check", "prolog")
# slurmd gives its programs no PATH.
_SCRIPT = """\
#!/bin/sh
{header}export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
cd {directory} && exec {python} -B -E -s -m {role}._configure.{role}.program {name}
"""
_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")


def _stored(machine: Machine) -> HealthCheckSettings | None:
    with contextlib.suppress(ProvisionError):
        return read_settings(machine, ROLE, HealthCheckSettings)
    return None


def _reference(machine: Machine, plan: dict[str, Any]) -> tuple[NodeReference | None, list[str]]:
    """Return the reference to install, and warnings. A node that has no new one keeps its earlier one."""
    host, hostname = plan["host"], os.uname().nodename
    reference = decode(NodeReference, plan["reference"]) if plan["reference"] else None
    if reference and reference.is_of(hostname):
        comparison = compare(reference)
        lines = [*(loss.summary for loss in comparison.errors), *comparison.unread]
        return reference, [f"{host} does not pass its health check now: {lines[0]}"] if lines else []
    problem = f"In the reference, {host} is {reference.hostname}, and not {hostname}." if reference else plan["problem"]
    if (stored := _stored(machine)) and stored.reference and stored.reference.is_of(hostname):
        return stored.reference, [f"{problem} {host} keeps its earlier reference."]
    return None, [f"{problem} {host} is not checked until it has a reference."]


def plan_health_check(
    _module: Any, plan: dict[str, Any], program: dict[str, str], slurm_bin: str, resume: bool
) -> ChangeSet:
    machine = Machine()
    reference, warnings = _reference(machine, plan)
    scontrol = find_tool(os.path.join(slurm_bin, "scontrol"))
    if not scontrol:
        warnings.append(f"{plan['host']} has no scontrol, so it cannot drain itself. Set health_check_slurm_bin.")
    elif unsafe := find_unsafe_path(scontrol):
        warnings.append(f"{plan['host']} cannot drain itself, since users other than root can change {unsafe}.")
    directory = os.path.dirname(scontrol) if scontrol else slurm_bin
    settings = HealthCheckSettings(reference, plan["max_out"], resume, directory)
    values = {"header": header(ROLE), "directory": PROGRAMS, "python": safe_python(machine), "role": ROLE}
    scripts = {f"{_DIRECTORY}/{name}": _SCRIPT.format(name=name, **values) for name in _SCRIPTS}
    not_executable = (path for path in scripts if not os.access(path, os.X_OK))
    modes = [Change(f"chmod 755 {path}", partial(os.chmod, path, 0o755)) for path in not_executable]
    files, obsolete = install_program(machine, ROLE, program, settings)
    return ChangeSet([*files, *edits_for(dict(scripts)), *modes, *obsolete], warnings)


def is_run_by_slurm(machine: Machine) -> bool:
    """Return whether Slurm's configuration, as it runs or as it is written, names one of the installed programs."""
    if not os.path.isdir(_DIRECTORY):
        return False
    scontrol = os.path.join(stored.slurm_bin if (stored := _stored(machine)) else "", "scontrol")
    texts = [machine.run([scontrol, "show", "config"]).text, *map(read, _SLURM_CONFS)]
    return bool(re.search(rf"(?m)^[^#\n]*= *{re.escape(_DIRECTORY)}/", "\n".join(texts)))
