"""Add packages beside a working RDMA stack, only where that changes nothing that is installed."""

from __future__ import annotations

import re
from typing import Iterable

from ..._common.commands import run

_TIMEOUT_S = 600
_APT = ["apt-get", "install", "--no-install-recommends", "-oDPkg::Lock::Timeout=300"]
_DNF = ["dnf", "install", "--setopt=install_weak_deps=False"]
# Ubuntu's needrestart would restart services after any installation.
_QUIET = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


def _failure(text: str) -> str:
    return f"the package manager says: {' '.join(text.split())[-300:].rstrip('.')}"


def _why_not(family: str, package: str) -> str | None:
    if family == "debian":
        trial = run([*_APT, "--simulate", package], _TIMEOUT_S)
        resolved, changes = trial.ok, r"^(Remv |Inst \S+ \[)"
    else:
        # Declining makes dnf fail, with the transaction on one stream and any error on the other.
        trial = run(["sh", "-c", '"$@" 2>&1', "sh", *_DNF, "--assumeno", package], _TIMEOUT_S)
        resolved, changes = "Transaction Summary" in trial.text, r"^(Upgrading|Downgrading|Removing| +replacing )"
    if not resolved:
        return _failure(trial.text)
    if re.search(changes, trial.text, re.MULTILINE):
        return "that would upgrade or remove installed packages, so do it by hand while the node is idle"
    return None


def add_tools(family: str, packages: Iterable[str], check_mode: bool) -> dict[str, str | None]:
    """By package, why it was left out, or None."""
    if family == "debian" and not check_mode:
        # A repository may be out of reach, and the lists may do as they are.
        run(["apt-get", "update"], _TIMEOUT_S)
    install = [*_APT, "--yes", "--no-remove"] if family == "debian" else [*_DNF, "--assumeyes"]
    outcomes = {}
    for package in packages:
        why = _why_not(family, package)
        if not why and not check_mode and not (done := run([*install, package], _TIMEOUT_S, **_QUIET)).ok:
            why = _failure(done.text)
        outcomes[package] = why
    return outcomes
