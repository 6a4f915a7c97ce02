"""Unpack Debian packages without installing them, so that no service starts and namespace nodes do not see them."""

from __future__ import annotations

from pathlib import Path

from lab import host

# Some packages keep their libraries in /lib, which is a link to /usr/lib on an installed system.
UNPACK = """
mkdir -p usr/lib
ln -s usr/lib lib
apt-get download "$@"
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink
    rm "$package"
done
"""


def with_missing_dependencies(*packages: str) -> list[str]:
    """Return the packages, and those that they need and the machine lacks."""
    planned = host.run("apt-get", "install", "--simulate", "--no-install-recommends", *packages).splitlines()
    return sorted({*packages, *(line.split()[1] for line in planned if line.startswith("Inst "))})


def unpack(directory: Path, *packages: str) -> None:
    """Unpack the packages into an empty directory, with all their libraries under its usr/lib."""
    host.run("env", "--chdir", directory, "bash", "-eo", "pipefail", "-c", UNPACK, "unpack", *packages)
