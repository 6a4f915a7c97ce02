"""Add packages to a working RDMA stack, but only those that leave the installed packages unchanged."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Iterator

from ..change import Change, ChangeSet, Machine, skip
from ..packages import PackageManager

_CHANGES_INSTALLED = {"debian": r"^(Remv |Inst \S+ \[)", "rhel": r"^(Upgrading|Downgrading|Removing| +replacing )"}
_NO_WEAK_DEPENDENCIES = "--setopt=install_weak_deps=False"


def _blocker(manager: PackageManager, package: str) -> str | None:
    """Return why the package must not be installed, or None."""
    simulation = manager.simulate(*([] if manager.is_apt else [_NO_WEAK_DEPENDENCIES]), package)
    if not simulation.ok:
        return f"the package manager says: {' '.join(simulation.text.split())[-300:].rstrip('.')}"
    if re.search(_CHANGES_INSTALLED[manager.family], simulation.text, re.MULTILINE):
        return "that would upgrade or remove installed packages, so install it by hand while the node is idle"
    return None


def plan_tools(module: Any, host: str, os_family: str, packages: list[str]) -> Iterator[ChangeSet]:
    """Yield each package's installation, or a warning that says why it is skipped."""
    manager = PackageManager(Machine(), os_family)
    if not module.check_mode:
        manager.refresh()
    option = "--no-remove" if manager.is_apt else _NO_WEAK_DEPENDENCIES
    for package in packages:
        skipped = f"On {host}, RDMA works, but {package} is not installed"
        if blocker := _blocker(manager, package):
            yield skip(f"{skipped}: {blocker}.")
        else:
            # Ubuntu's needrestart would restart services after any installation.
            install = partial(manager.install, option, package, NEEDRESTART_SUSPEND="1")
            yield ChangeSet([Change(f"install {package}", install, warn_on_failure=skipped)])
