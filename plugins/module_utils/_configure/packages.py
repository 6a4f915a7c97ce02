"""apt and dnf, for the installations that Ansible's own modules cannot do safely: each needs a dry run first."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

from .._common.commands import Output
from .change import Machine

FAMILIES = ("debian", "rhel")
_TIMEOUT_S = 900
_APT_INSTALL = ["apt-get", "install", "--no-install-recommends", "-oDPkg::Lock::Timeout=300"]
_LIST_INSTALLED = {
    "debian": ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"],
    "rhel": ["rpm", "--query", "--all", "--queryformat", "installed %{NAME} %{VERSION}-%{RELEASE}\n"],
}


def without_epoch(version: str) -> str:
    return re.sub(r"^\d+:", "", version)


class PackageManager(NamedTuple):
    machine: Machine
    family: str

    @property
    def is_apt(self) -> bool:
        return self.family == "debian"

    def installed(self, names: Iterable[str]) -> dict[str, str]:
        """Return the version of each of the packages that is installed."""
        listing = self.machine.run(_LIST_INSTALLED[self.family], 120).text if self.family in FAMILIES else ""
        versions = dict(re.findall(r"^installed (\S+) (\S+)$", listing, re.MULTILINE))
        return {name: without_epoch(versions[name]) for name in names if name in versions}

    def refresh(self) -> None:
        """Update apt's package lists. A failure is ignored, since the reachable repositories may be enough."""
        if self.is_apt:
            self.machine.run(["apt-get", "update"], _TIMEOUT_S)

    def available(self, names: list[str], options: Iterable[str] = ()) -> list[tuple[str, str]]:
        """Return the name and version of each package that the repositories offer, newest first."""
        if self.is_apt:
            listing = self.machine.run(["apt-cache", *options, "madison", *names], 120).text
            return re.findall(r"^ *(\S+) \| +(\S+) \|.*Packages$", listing, re.MULTILINE)
        query = ["dnf", "--quiet", *options, "repoquery", "--queryformat", "%{name} %{evr}\n", *names]
        rows = re.findall(r"^(\S+) (\S+)$", self.machine.check_output(query, _TIMEOUT_S), re.MULTILINE)
        return [row for row in reversed(rows) if row[0] in names]

    def simulate(self, *arguments: str) -> Output:
        """Return the transaction that `install` would run. It is not `ok` if the dependencies cannot be resolved."""
        if self.is_apt:
            return self.machine.run([*_APT_INSTALL, "--simulate", *arguments], _TIMEOUT_S)
        # Declining makes dnf fail, with the transaction on one stream and any error on the other.
        argv = ["sh", "-c", '"$@" 2>&1', "sh", "dnf", "install", "--assumeno", *arguments]
        text = self.machine.run(argv, _TIMEOUT_S).text
        return Output("Transaction Summary" in text, text)

    def install(self, *arguments: str, **variables: str) -> None:
        command = [*_APT_INSTALL, "--yes"] if self.is_apt else ["dnf", "install", "--assumeyes"]
        self.machine.check_output([*command, *arguments], _TIMEOUT_S, DEBIAN_FRONTEND="noninteractive", **variables)
