"""Pick this node's requests from the input that srun gives to every task of a step.

The input is one zlib stream, since the requests of a round are much alike. A frozen node can hold it up for all, so
each task keeps printing how many requests it has received. By that the controller tells a frozen node from one that
is still waiting for its request.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
import zlib
from typing import Any, Iterator

HEARTBEAT_MARK, HEARTBEAT_S = "railyard@received ", 2


def step_requests() -> Iterator[Any]:
    """Yield each request whose line starts with Slurm's name for this node, until the input ends."""
    prefix, received = f"{os.environ['SLURMD_NODENAME']} ".encode(), 0

    def beat() -> None:
        with contextlib.suppress(OSError):
            while True:
                os.write(2, f"\n{HEARTBEAT_MARK}{received}\n".encode())
                time.sleep(HEARTBEAT_S)

    threading.Thread(target=beat, daemon=True).start()
    stream, rest = zlib.decompressobj(), b""
    while data := sys.stdin.buffer.read1():  # type: ignore[union-attr]
        *lines, rest = (rest + stream.decompress(data)).split(b"\n")
        for line in lines:
            if line.startswith(prefix):
                received += 1
                yield json.loads(line[len(prefix) :])
