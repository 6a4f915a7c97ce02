"""Write files on the controller atomically."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from pathlib import Path

from .errors import RailyardError

_STALE_S = 600


def _remove_stale_files(path: Path) -> None:
    """Remove the temporary files that killed runs left behind."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.*"):
        with contextlib.suppress(OSError):
            if temporary.suffix[1:].isdecimal() and time.time() - temporary.stat().st_mtime > _STALE_S:
                temporary.unlink()


def write_atomically(path: Path, text: str | None, variable: str) -> None:
    """Replace the file, or remove it if `text` is None. Errors name `variable`, which sets the directory."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_stale_files(path)
            temporary.write_text(text, "utf-8", "backslashreplace")
            temporary.replace(path)
    except OSError as error:
        if temporary.exists():
            temporary.unlink()
        raise RailyardError(f"Cannot write {path}: {error.strerror}. Set {variable} to another directory.") from None
