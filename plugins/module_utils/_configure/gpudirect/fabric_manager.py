"""NVIDIA's fabric manager. It starts only beside a driver of its own version, so one that runs is never touched."""

from __future__ import annotations

import re
from functools import partial
from typing import Callable

from ..._common.commands import read_value
from ..._observe.gpus import has_nvswitches, nvswitch_adapters
from ..change import Change, ChangeSet, Machine, ProvisionError

_UNIT = "nvidia-fabricmanager.service"
_INSTALL_TIMEOUT_S = 900
_OWN_PACKAGES = r"fabric-?manager|nscq|nvlsm"
_DRIVER_PACKAGES = "*nvidia-driver*,*kmod-nvidia*,nvidia-kmod*,nvidia-open*,cuda-drivers*"


def _names(version: str) -> list[str]:
    """The package's name differs between repositories and driver branches."""
    return ["nvidia-fabricmanager", f"nvidia-fabricmanager-{version.partition('.')[0]}", "nvidia-fabric-manager"]


def _choose(offers: list[tuple[str, str]], version: str) -> tuple[str, str]:
    for name, offered in offers:
        if re.fullmatch(rf"(\d+:)?{re.escape(version)}(-.*)?", offered):
            return name, offered
    others = ", ".join(dict.fromkeys(offered for _name, offered in offers[:6])) or "none"
    raise ProvisionError(
        f"The node's repositories have no fabric manager {version}, the driver's version (they have: {others}). "
        "Add the repository that the driver came from, or install the fabric manager by other means."
    )


def _install_with_apt(machine: Machine, version: str, more: list[str]) -> None:
    # Another repository may be out of reach, and the lists may do as they are.
    machine.run(["apt-get", "update"], _INSTALL_TIMEOUT_S)
    listed = machine.run(["apt-cache", "madison", *_names(version)], 120).text
    package = "=".join(_choose(re.findall(r"^ *(\S+) \| +(\S+) \|.*Packages$", listed, re.MULTILINE), version))
    install = ["apt-get", "install", "--yes", "--no-install-recommends", "--allow-downgrades", package, *more]
    steps = re.findall(r"^(Inst|Remv) (\S+)", machine.must([*install, "--simulate"]), re.MULTILINE)
    foreign = [name for step, name in steps if step == "Remv" or re.search("nvidia|cuda", name)]
    if foreign := [name for name in foreign if not re.search(_OWN_PACKAGES, name)]:
        raise ProvisionError(
            f"Installing {package} would also change {', '.join(foreign)}, and this role leaves the GPU driver alone. "
            "Take the fabric manager from where the driver came from."
        )
    options = ["-oDPkg::Lock::Timeout=300", "-oDpkg::Options::=--force-confold"]
    machine.must([*install, *options], _INSTALL_TIMEOUT_S, DEBIAN_FRONTEND="noninteractive")


def _install_with_dnf(machine: Machine, version: str, more: list[str]) -> None:
    query = ["dnf", "--quiet", "repoquery", "--queryformat", "%{name} %{evr}\n", *_names(version)]
    offers = re.findall(r"^(nvidia\S+) (\S+)$", machine.must(query, _INSTALL_TIMEOUT_S), re.MULTILINE)
    package = "-".join(_choose(offers[::-1], version))
    machine.must(["dnf", "install", "--assumeyes", f"--exclude={_DRIVER_PACKAGES}", package, *more], _INSTALL_TIMEOUT_S)


_INSTALLERS = {"debian": _install_with_apt, "rhel": _install_with_dnf}


def _installation(machine: Machine, os_family: str) -> list[Change]:
    version = read_value(f"{machine.root}/sys/module/nvidia/version")
    installed = machine.run(["nv-fabricmanager", "--version"])
    # One that is not numbered like a driver is not tied to one.
    if installed.ok and re.findall(r"\b\d{3}(?:\.\d+)+", installed.text)[:1] in ([], [version]):
        return []
    on_disk = machine.run(["modinfo", "--field", "version", "nvidia"])
    if on_disk.ok and on_disk.text != version:
        raise ProvisionError(
            f"The GPU driver in use is {version}, and the one installed is {on_disk.text}. "
            "Reboot first, since the fabric manager can match only one."
        )
    if os_family not in _INSTALLERS:
        raise ProvisionError(
            f"Install the fabric manager {version}; gpudirect can only on the Debian and RHEL families."
        )
    more = ["nvlsm"] if nvswitch_adapters(f"{machine.root}/sys") else []
    return [Change(f"install the fabric manager {version}", partial(_INSTALLERS[os_family], machine, version, more))]


def _start(machine: Machine, why_wait: Callable[[], str | None]) -> None:
    if reason := why_wait():
        raise ProvisionError(f"The fabric manager was not started, since by then {reason}.")
    if not machine.run(["systemctl", "start", _UNIT], 600).ok:
        log = machine.run(["journalctl", "--unit", _UNIT, "--lines", "8", "--output", "cat"]).text
        raise ProvisionError(f"The fabric manager does not start. Its log ends:\n{log}")


def work_out(machine: Machine, host: str, os_family: str, why_wait: Callable[[], str | None]) -> ChangeSet:
    if not has_nvswitches(f"{machine.root}/sys"):
        return ChangeSet()
    enable = Change(f"enable {_UNIT}", partial(machine.must, ["systemctl", "enable", _UNIT]))
    enabling = [] if machine.run(["systemctl", "is-enabled", _UNIT]).ok else [enable]
    if machine.run(["systemctl", "is-active", _UNIT]).ok:
        return ChangeSet(enabling)
    if machine.run(["pidof", "nv-fabricmanager"]).ok:
        return ChangeSet()
    installation = _installation(machine, os_family)
    # It sets the NVSwitches up anew as it starts, and its package may start it.
    if reason := why_wait():
        return ChangeSet(
            pending=[f"On {host}, starting the fabric manager is pending. That can end GPU work; {reason}."]
        )
    return ChangeSet([*installation, *enabling, Change(f"start {_UNIT}", partial(_start, machine, why_wait))])
