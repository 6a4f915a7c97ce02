"""Write a file on the controller so that it is whole or as it was."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from pathlib import Path

from .errors import RailyardError

_STALE_S = 600


def _clear_away(path: Path) -> None:
    """What killed runs had begun to write."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*"):
        with contextlib.suppress(OSError):
            if partial.suffix[1:].isdecimal() and time.time() - partial.stat().st_mtime > _STALE_S:
                partial.unlink()


def write_atomically(path: Path, text: str | None, variable: str) -> None:
    """None removes the file. `variable` names its directory."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _clear_away(path)
            partial.write_text(text, "utf-8", "backslashreplace")
            partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise RailyardError(f"Cannot write {path}: {error.strerror}. Set {variable} to another directory.") from None
