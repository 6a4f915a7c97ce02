"""Install a boot service that reapplies what the kernel forgets: a copy of the code, its settings, and a unit."""

from __future__ import annotations

import glob
import os
import re
import sys
from typing import Sequence

from .boot_settings import settings_path, settings_text
from .change import Change, ChangeSet, Machine, ProvisionError
from .managed_files import Edit, edits_for, find_unsafe_path, header

PROGRAMS = "/usr/local/lib/railyard"

# openibd reloads NVIDIA's drivers, and the other services start or need what this one sets.
_UNIT = """\
[Unit]
Description={description}
ConditionPathExists={settings}
After=openibd.service
Before=slurmd.service kubelet.service nvidia-fabricmanager.service
StartLimitIntervalSec=0

[Service]
Type=oneshot
WorkingDirectory={directory}
ExecStart={command}
TimeoutStartSec=300

[Install]
WantedBy=multi-user.target
"""


def _files(machine: Machine, role: str, files: dict[str, str], show_diff: bool = True) -> list[Edit]:
    wanted: dict[str, str | None] = {machine.root + path: header(role) + body for path, body in files.items()}
    return edits_for(wanted, show_diff=show_diff)


def _obsolete_files(machine: Machine, role: str, program: dict[str, str]) -> list[Edit]:
    """Return the removal of the source files that only an earlier release's program had."""
    installed = glob.glob(f"{glob.escape(machine.root)}{PROGRAMS}/{role}/**/*.py", recursive=True)
    obsolete = sorted(set(installed) - {machine.root + path for path in program})
    return edits_for(dict.fromkeys(obsolete), show_diff=False)


def safe_python(machine: Machine) -> str:
    """Return an interpreter that root can safely run at every boot, long after Ansible has finished."""
    if re.fullmatch(r"[\w/.+-]+", sys.executable) and not find_unsafe_path(sys.executable):
        return sys.executable
    if machine.run(["/usr/bin/python3", "-I", "-c", "import sys; sys.exit(sys.version_info < (3, 8))"]).ok:
        return "/usr/bin/python3"
    raise ProvisionError(
        "A boot service needs Python 3.8 or later at a plain path that only root can change, "
        f"unlike {sys.executable}. Set ansible_python_interpreter to one."
    )


def _refuse_unsafe_paths(machine: Machine, paths: list[str]) -> None:
    # Older Debian releases give /usr/local to the group staff, which they treat as equivalent to root.
    for path in paths:
        trusted = os.path.dirname(PROGRAMS) if path.startswith(PROGRAMS) else "/etc"
        if unsafe := find_unsafe_path(machine.root + path, machine.root + trusted):
            raise ProvisionError(
                f"Users other than root can change {unsafe}, which root would read at boot. Make it writable by root "
                "only."
            )


def _rules(unit: str, devices: Sequence[str]) -> str:
    return (
        '# A device that is renamed has its final name only in the "move" event.\n'
        "# A start would be merged into a run that has already passed over the device, hence the restart.\n"
    ) + "".join(f'ACTION=="add|move", {match}, RUN+="/bin/systemctl --no-block restart {unit}"\n' for match in devices)


def install_program(
    machine: Machine, role: str, code: dict[str, str], settings: object
) -> tuple[list[Edit], list[Edit]]:
    """Return the edits that write a role's program and settings, and those that remove its obsolete files."""
    program = {f"{PROGRAMS}/{role}/{path}": text for path, text in code.items()}
    _refuse_unsafe_paths(machine, [*program, settings_path(role)])
    files = _files(machine, role, program, show_diff=False)
    files += _files(machine, role, {settings_path(role): settings_text(settings)})
    return files, _obsolete_files(machine, role, program)


def install_boot_service(
    machine: Machine, host: str, role: str, title: str, code: dict[str, str], settings: object, devices: Sequence[str]
) -> ChangeSet:
    """Return the changes that install or update the service's program, settings, unit and udev rules.

    `code` has source files by their paths under module_utils, among them _configure/ROLE/boot.py. `devices` are udev
    matches for the devices that rerun the service when they appear.
    """
    name = f"railyard-{role.replace('_', '-')}"
    unit, command = f"{name}.service", f"{safe_python(machine)} -B -m {role}._configure.{role}.boot"
    files, obsolete = install_program(machine, role, code, settings)
    changes: list[Change | Edit] = [*files]
    if not machine.has_systemd:
        warning = f"{host} has no systemd. Arrange to run this at boot, from {PROGRAMS}: {command}"
        return ChangeSet(changes + obsolete, [warning])

    text = _UNIT.format(description=title, settings=settings_path(role), directory=PROGRAMS, command=command)
    if written := _files(machine, role, {f"/etc/systemd/system/{unit}": text}):
        changes += [*written, machine.call("systemctl", "daemon-reload")]
    if not machine.run(["systemctl", "is-enabled", unit]).ok:
        changes.append(machine.call("systemctl", "enable", unit))
    if devices and (written := _files(machine, role, {f"/etc/udev/rules.d/91-{name}.rules": _rules(unit, devices)})):
        changes += [*written, machine.call("udevadm", "control", "--reload")]
    # These are removed last, since the unit of an earlier release runs them until it has been replaced.
    return ChangeSet(changes + obsolete)
