"""Unpack Debian packages without installing them, so that no service starts and namespace nodes do not see them."""

from __future__ import annotations

from pathlib import Path

from lab import host


def with_missing_dependencies(*packages: str) -> list[str]:
    """Return the packages, and those that they need and the machine lacks."""
    planned = host.run("apt-get", "install", "--simulate", "--no-install-recommends", *packages).splitlines()
    return sorted({*packages, *(line.split()[1] for line in planned if line.startswith("Inst "))})


def unpack(directory: Path, *packages: str) -> None:
    host.run("env", "--chdir", directory, "apt-get", "download", *packages)
    for package in list(directory.glob("*.deb")):
        host.run("dpkg-deb", "--extract", package, directory)
        package.unlink()
