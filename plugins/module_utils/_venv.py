"""The virtual environment with torch. Validation looks behind a link, which is made once the environment is whole."""

from __future__ import annotations

import os
import shutil

from ._files import header, open_to_others
from ._tune.change import Change, Machine, TuneError

FOLDER, LINK = "/opt/railyard/venv", "/opt/railyard/runtime"
MARK = f"{FOLDER}/railyard.txt"

_TIMEOUT_S = 2 * 3600


def _install(arguments: list[str]) -> None:
    # What an earlier try left is not run.
    if os.path.lexists(FOLDER):
        shutil.rmtree(FOLDER)
    umask = os.umask(0o022)
    try:
        os.makedirs(FOLDER)
        with open(MARK, "w") as mark:
            mark.write(header("allreduce_runtime"))
        # -I keeps Python from importing out of the working folder.
        Machine().must(["/usr/bin/python3", "-I", "-m", "venv", FOLDER], 600)
        pip = [f"{FOLDER}/bin/python", "-I", "-m", "pip", "install", "--quiet", "--no-cache-dir", *arguments]
        if not (done := Machine().run(pip, _TIMEOUT_S)).ok:
            raise TuneError(f"pip did not install the runtime: {done.text[-1000:]}")
    except (TuneError, OSError):
        shutil.rmtree(FOLDER, ignore_errors=True)
        raise
    finally:
        os.umask(umask)
    os.symlink(os.path.basename(FOLDER), LINK)


def installation(arguments: list[str]) -> list[Change]:
    if os.path.exists(f"{LINK}/bin/python"):
        return []
    if os.path.lexists(LINK):
        raise TuneError(f"{LINK} has no Python. Delete it, and run this again.")
    if os.path.lexists(FOLDER) and not os.path.exists(MARK):
        raise TuneError(f"{FOLDER} is not Railyard's. Move it, or name its Python in fabric_job_python.")
    if unsafe := open_to_others(os.path.dirname(FOLDER)):
        raise TuneError(f"Users other than root can change {unsafe}, so root runs nothing from {FOLDER}. Close it.")
    return [Change(f"install torch in {LINK}", lambda: _install(arguments))]
