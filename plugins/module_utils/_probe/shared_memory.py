"""Clean up NCCL's files in /dev/shm. NCCL removes them only in a clean shutdown, which may block on lost peers."""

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
            # Another rank on the node may have removed it already.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
