"""Child processes whose pipes are all served by one thread, so that a write to a dead node blocks nobody."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...module_utils._common.control import MAX_MESSAGE_BYTES
from .._common.errors import RailyardError

_EXIT_S = 5
_CATCH_UP_S = 0.5


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


_LOOP_LOCK = threading.Lock()


class _Lines(asyncio.Protocol):
    def __init__(self, on_line: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._on_line, self._on_end, self._rest = on_line, on_end, b""

    def data_received(self, data: bytes) -> None:
        *lines, self._rest = (self._rest[:MAX_MESSAGE_BYTES] + data).split(b"\n")
        for line in lines:
            self._on_line(line)

    def connection_lost(self, _error: Exception | None) -> None:
        self._on_line(self._rest)
        self._on_end()


class _Input:
    """A process's stdin. asyncio's own writer would keep a copy of the probe program for every node that is slow."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pipe: Any) -> None:
        self._loop, self._pipe = loop, pipe
        self._unwritten: collections.deque[memoryview] = collections.deque()
        self.written_at = time.monotonic()
        os.set_blocking(pipe.fileno(), False)

    def write(self, data: bytes) -> None:
        if not self._pipe.closed:
            self.written_at = time.monotonic()
            self._unwritten.append(memoryview(data))
            self._loop.add_writer(self._pipe, self._write_some)

    def _write_some(self) -> None:
        try:
            # A full pipe gives None.
            written = self._pipe.write(self._unwritten[0]) or 0
        except OSError:
            self.close()
            return
        if rest := self._unwritten.popleft()[written:]:
            self._unwritten.appendleft(rest)
        elif not self._unwritten:
            self._loop.remove_writer(self._pipe)

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_writer(self._pipe)
            self._pipe.close()


class Process:
    """A process in a session of its own, so that Ctrl-C reaches only the controller, which then closes its input."""

    def __init__(
        self, argv: Sequence[str], on_line: Callable[[bytes], None], on_end: Callable[[], None], **options: Any
    ) -> None:
        """Start it. `on_line` gets each line of stdout and stderr, and `on_end` is called once both have ended."""
        pipe, self._on_end, self._open_pipes = subprocess.PIPE, on_end, 2
        try:
            self._popen = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True, **options
            )
        except OSError as error:
            raise RailyardError(f"Cannot start {argv[0]} on this machine: {error.strerror}.") from None
        self.pid = self._popen.pid
        with _LOOP_LOCK:
            self._loop = _loop()
        self._stdin = _Input(self._loop, self._popen.stdin)
        asyncio.run_coroutine_threadsafe(self._connect(on_line), self._loop).result()

    async def _connect(self, on_line: Callable[[bytes], None]) -> None:
        for pipe in (self._popen.stdout, self._popen.stderr):
            await self._loop.connect_read_pipe(lambda: _Lines(on_line, self._pipe_ended), pipe)

    def _pipe_ended(self) -> None:
        self._open_pipes -= 1
        if not self._open_pipes:
            self._stdin.close()
            self._on_end()

    def write(self, data: bytes) -> None:
        self._loop.call_soon_threadsafe(self._stdin.write, data)

    def catch_up(self) -> float:
        """Wait until the output so far has been read, and return how long ago the last write really began.

        A controller that is overloaded or was suspended is late with both, which is no fault of the process.
        """
        asyncio.run_coroutine_threadsafe(asyncio.sleep(_CATCH_UP_S), self._loop).result()
        return time.monotonic() - self._stdin.written_at

    def close_input(self) -> None:
        self._loop.call_soon_threadsafe(self._stdin.close)

    def end(self, wait_s: float = 0) -> None:
        """Wait for the process to exit, and then terminate it together with its helpers, such as ssh's proxy."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(max(wait_s, 0))
        if self._popen.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGTERM)


def end_all(processes: Iterable[Process], wait_s: float = _EXIT_S) -> None:
    """Close every process's input, which ends its probes, and terminate those that have not exited in time."""
    remaining, deadline = list(processes), time.monotonic() + wait_s
    for process in remaining:
        process.close_input()
    for process in remaining:
        process.end(deadline - time.monotonic())
