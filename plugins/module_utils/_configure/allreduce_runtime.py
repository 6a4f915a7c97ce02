"""The virtual environment with torch or NCCL. Validation looks behind a link, which is made once it is whole."""

from __future__ import annotations

import glob
import os
import shutil

from .change import Change, Machine, ProvisionError
from .managed_files import header, open_to_others

DIRECTORY, LINK = "/opt/railyard/venv", "/opt/railyard/runtime"
MARK = f"{DIRECTORY}/railyard.txt"

_TIMEOUT_S = 2 * 3600
_DIRECTORIES = {"torch": "torch", "nccl": "nvidia/nccl"}


def _pip_install(arguments: list[str]) -> None:
    pip = [f"{DIRECTORY}/bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-cache-dir", *arguments]
    umask = os.umask(0o022)
    try:
        done = Machine().run(pip, _TIMEOUT_S)
    finally:
        os.umask(umask)
    if not done.ok:
        raise ProvisionError(f"pip did not install the runtime: {done.text[-1000:]}")


def _install(arguments: list[str]) -> None:
    # What an earlier try left is not run.
    if os.path.lexists(DIRECTORY):
        shutil.rmtree(DIRECTORY)
    umask = os.umask(0o022)
    try:
        os.makedirs(DIRECTORY)
        with open(MARK, "w") as mark:
            mark.write(header("allreduce_runtime"))
        # -I keeps Python from importing out of the working directory.
        Machine().must(["/usr/bin/python3", "-I", "-m", "venv", DIRECTORY], 600)
        _pip_install(arguments)
    except (ProvisionError, OSError):
        shutil.rmtree(DIRECTORY, ignore_errors=True)
        raise
    finally:
        os.umask(umask)
    os.symlink(os.path.basename(DIRECTORY), LINK)


def installation(library: str, arguments: list[str]) -> list[Change]:
    """Return the change that puts the library in the environment. One that has only the other library is added to."""
    if glob.glob(f"{LINK}/lib/python*/site-packages/{_DIRECTORIES[library]}"):
        return []
    exists = os.path.exists(f"{LINK}/bin/python")
    if exists and os.path.realpath(LINK) != os.path.realpath(DIRECTORY):
        raise ProvisionError(f"{LINK} is not Railyard's, and has no {library}. Install it there, or move {LINK}.")
    if os.path.lexists(LINK) and not exists:
        raise ProvisionError(f"{LINK} has no Python. Delete it, and run this again.")
    if os.path.lexists(DIRECTORY) and not os.path.exists(MARK):
        raise ProvisionError(f"{DIRECTORY} is not Railyard's. Move it, or name its Python in fabric_job_python.")
    if unsafe := open_to_others(os.path.dirname(DIRECTORY)):
        raise ProvisionError(
            f"Users other than root can change {unsafe}, so root runs nothing from {DIRECTORY}. Close it."
        )
    return [Change(f"install {library} in {LINK}", lambda: (_pip_install if exists else _install)(arguments))]
