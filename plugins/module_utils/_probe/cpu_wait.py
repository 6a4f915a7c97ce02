"""Measure how much of a test's time its processes wanted a CPU and had none."""

from __future__ import annotations

import os
import threading
import time

from .._common.children import children_of
from .._common.commands import first_match, read

_TICK_S = 0.01
_TICKS_PER_SCAN = 25
_CROWDED_TASKS_PER_CPU = 4


def cpus_are_crowded() -> bool:
    """Return whether several tasks are waiting for each of the machine's CPUs right now."""
    runnable = first_match(r" (\d+)/", read("/proc/loadavg"))
    return int(runnable or 0) > _CROWDED_TASKS_PER_CPU * (os.cpu_count() or 1)


def _queued_s(task: str) -> float:
    """Return how long a task has waited in the kernel's run queues, or 0 if the kernel does not count that."""
    fields = read(f"/proc/{task}/schedstat").split()
    return int(fields[1]) / 1e9 if fields[1:] else 0


class CpuWait:
    """Watches the calling thread and this process's children for the duration of a block.

    The run queue shows competition for the CPUs. A timer that fires late shows the rest: a process that is stopped,
    a CPU quota, or a hypervisor that runs another guest.
    """

    share = 0.0

    def __enter__(self) -> CpuWait:
        self._started, self._queued_s = time.monotonic(), _queued_s("thread-self")
        self._late_s = 0.0
        self._children: dict[int, float] = {}
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def _watch(self) -> None:
        ticks, last, done = 0, self._started, False
        while not done:
            done, ticks = self._done.wait(_TICK_S), ticks + 1
            now = time.monotonic()
            self._late_s += now - last - _TICK_S if now - last > 2 * _TICK_S else 0
            if not ticks % _TICKS_PER_SCAN:
                self._children.update({pid: _queued_s(str(pid)) for pid in children_of(os.getpid())})
                now = time.monotonic()
            last = now

    def __exit__(self, *_exception: object) -> None:
        queued_s = _queued_s("thread-self") - self._queued_s
        self._done.set()
        self._watcher.join()
        waited_s = max(queued_s, self._late_s, sum(self._children.values()))
        self.share = round(min(waited_s / (time.monotonic() - self._started), 1), 2)
