"""The files that NCCL keeps in /dev/shm. It removes them only in an orderly shutdown, which may wait for lost peers."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

_SEGMENT = re.compile(rb" (/dev/shm/nccl-\w+)$", re.MULTILINE)


def remove_segments(pid: int | str = "self") -> None:
    """Remove the files that this process has mapped, and no other job's."""
    with contextlib.suppress(OSError):
        for path in set(_SEGMENT.findall(Path(f"/proc/{pid}/maps").read_bytes())):
            # Another rank on the node may have it too, and be quicker.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
