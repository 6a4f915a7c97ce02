"""Keep the lines of a rank's output that explain its failure, without torch's stack traces or NCCL's routine log."""

from __future__ import annotations

import collections
import re

from .._common.redaction import redact
from .nccl_log import HARMLESS_WARNING

_WATCHDOG = re.compile(r"Watchdog caught collective operation timeout.*|(?<=thread terminated with exception: ).*")
# The last pattern is the error of an attempt that the rank retries.
_NOISE = re.compile(r"frame #\d+: |Exception raised from |.*does not support initialization with an listen fd")
_MAX_WARNINGS, _MAX_LINES = 3, 30


class LogTail:
    def __init__(self) -> None:
        self.watchdog: str | None = None
        """The error of torch's watchdog. It aborts the process, so no exception reports it."""
        self._warnings: list[str] = []
        self._last: collections.deque[str] = collections.deque(maxlen=_MAX_LINES)

    def read(self, line: str) -> None:
        line = line[:500]
        if HARMLESS_WARNING.search(line):
            return
        if not self.watchdog and (found := _WATCHDOG.search(line)):
            self.watchdog = found[0]
        if "NCCL WARN" in line and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.append(line)
        elif not _NOISE.match(line):
            self._last.append(line)

    def lines(self) -> tuple[str, ...]:
        """Return the redacted lines. NCCL's first warnings come last, since a finding quotes the end."""
        return tuple(map(redact, (*self._last, *self._warnings)))
