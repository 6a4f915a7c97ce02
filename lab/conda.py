"""Programs that Debian 12 lacks, from conda-forge."""

from __future__ import annotations

import shutil
from pathlib import Path

from lab import host
from lab.host import LabError


def programs(name: str, *packages: str) -> Path:
    """Return the `bin` directory of an environment with those packages. Nodes see it at the same path."""

    def build(directory: Path) -> None:
        if not (micromamba := shutil.which("micromamba")):
            raise LabError(
                "These tests install programs from conda-forge with micromamba, which is not on PATH. "
                "Install micromamba (under sudo it must be on root's PATH, as in /usr/local/bin) and run them again."
            )
        host.progress(f"Fetching {', '.join(packages)} (once)")
        prefixes = ("--root-prefix", directory / "mamba", "--prefix", directory / "env")
        host.run(
            micromamba, "create", "--yes", "--no-rc", "--override-channels", "-c", "conda-forge", *prefixes, *packages
        )
        shutil.rmtree(directory / "mamba")

    return host.cached(name, repr(packages), build) / "env/bin"
