"""Install and start NVIDIA's fabric manager.

It needs a driver of its own version, so a running one is never touched.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Callable

from ..._common.commands import read_value
from ..._observe.gpus import has_nvswitches, nvswitch_adapters
from ..change import Change, ChangeSet, Machine, ProvisionError, skip
from ..packages import FAMILIES, PackageManager, without_epoch

_UNIT = "nvidia-fabricmanager.service"
_OWN_PACKAGES = r"fabric-?manager|nscq|nvlsm"
_DRIVER_PACKAGES = "*nvidia-driver*,*kmod-nvidia*,nvidia-kmod*,nvidia-open*,cuda-drivers*"


def _names(version: str) -> list[str]:
    """Return the package's possible names, which differ between repositories and driver branches."""
    return ["nvidia-fabricmanager", f"nvidia-fabricmanager-{version.partition('.')[0]}", "nvidia-fabric-manager"]


def _choose(offers: list[tuple[str, str]], version: str) -> tuple[str, str]:
    for name, offered in offers:
        if re.fullmatch(rf"{re.escape(version)}(-.*)?", without_epoch(offered)):
            return name, offered
    others = ", ".join(dict.fromkeys(offered for _name, offered in offers[:6])) or "none"
    raise ProvisionError(
        f"The node's repositories have no fabric manager {version}, the driver's version (they have: {others}). "
        "Add the repository that the driver came from, or install the fabric manager by other means."
    )


def _install(manager: PackageManager, version: str, extras: list[str]) -> None:
    """Install the fabric manager, unless that would change the GPU driver."""
    manager.refresh()
    name, offered = _choose(manager.available(_names(version)), version)
    if not manager.is_apt:
        manager.install(f"--exclude={_DRIVER_PACKAGES}", f"{name}-{offered}", *extras)
        return
    package = f"{name}={offered}"
    arguments = ["--allow-downgrades", "-oDpkg::Options::=--force-confold", package, *extras]
    if not (simulation := manager.simulate(*arguments)).ok:
        raise ProvisionError(f"apt cannot install {package}: {simulation.text[-1000:].rstrip('.')}.")
    steps = re.findall(r"^(Inst|Remv) (\S+)", simulation.text, re.MULTILINE)
    affected = [name for step, name in steps if step == "Remv" or re.search("nvidia|cuda", name)]
    if affected := [name for name in affected if not re.search(_OWN_PACKAGES, name)]:
        raise ProvisionError(
            f"Installing {package} would also change {', '.join(affected)}, and this role never changes the GPU "
            "driver. Install the fabric manager from the same source as the driver."
        )
    manager.install(*arguments)


def _installation(machine: Machine, os_family: str) -> list[Change]:
    version = read_value(f"{machine.root}/sys/module/nvidia/version")
    installed = machine.run(["nv-fabricmanager", "--version"])
    # A fabric manager whose version does not look like a driver's is not tied to one.
    if installed.ok and re.findall(r"\b\d{3}(?:\.\d+)+", installed.text)[:1] in ([], [version]):
        return []
    on_disk = machine.run(["modinfo", "--field", "version", "nvidia"])
    if on_disk.ok and on_disk.text != version:
        raise ProvisionError(
            f"The GPU driver in use is {version}, and the one installed is {on_disk.text}. "
            "Reboot first, since the fabric manager can match only one."
        )
    if os_family not in FAMILIES:
        raise ProvisionError(
            f"Install the fabric manager {version}; gpudirect can install it only on the Debian and RHEL families."
        )
    extras = ["nvlsm"] if nvswitch_adapters(f"{machine.root}/sys") else []
    install = partial(_install, PackageManager(machine, os_family), version, extras)
    return [Change(f"install the fabric manager {version}", install)]


def _start(machine: Machine, find_blocker: Callable[[], str | None]) -> None:
    if reason := find_blocker():
        raise ProvisionError(f"The fabric manager was not started, since by then {reason}.")
    if not machine.run(["systemctl", "start", _UNIT], 600).ok:
        log = machine.run(["journalctl", "--unit", _UNIT, "--lines", "8", "--output", "cat"]).text
        raise ProvisionError(f"The fabric manager does not start. Its log ends:\n{log}")


def plan_changes(machine: Machine, host: str, os_family: str, find_blocker: Callable[[], str | None]) -> ChangeSet:
    """Return the changes that install, enable and start the fabric manager on a node with NVSwitches."""
    if not has_nvswitches(f"{machine.root}/sys"):
        return ChangeSet()
    enable = Change(f"enable {_UNIT}", partial(machine.check_output, ["systemctl", "enable", _UNIT]))
    enabling = [] if machine.run(["systemctl", "is-enabled", _UNIT]).ok else [enable]
    if machine.run(["systemctl", "is-active", _UNIT]).ok:
        return ChangeSet(enabling)
    if machine.run(["pidof", "nv-fabricmanager"]).ok:
        return ChangeSet()
    installation = _installation(machine, os_family)
    # It reinitialises the NVSwitches when it starts, and installing its package may start it.
    if reason := find_blocker():
        return skip(f"On {host}, starting the fabric manager is pending. That can interrupt GPU jobs; {reason}.")
    return ChangeSet([*installation, *enabling, Change(f"start {_UNIT}", partial(_start, machine, find_blocker))])
