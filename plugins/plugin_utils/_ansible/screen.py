"""Stand between Ansible and the terminal, for the summary callback."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ansible import constants
from ansible.utils.color import stringc

from .._common.text import one_line
from .folding import Message
from .terminal import ReportText

_ERASE_LINE = "\x1b[1G\x1b[K"
_VERDICT = "Verdict: "


def _coloured(line: str) -> str:
    if line.startswith(("FAIL  ", f"{_VERDICT}FAIL")):
        return str(stringc(line, constants.COLOR_ERROR))
    if line.startswith(("WARN  ", f"{_VERDICT}INCOMPLETE")):
        return str(stringc(line, constants.COLOR_WARN))
    return str(stringc(line, constants.COLOR_OK)) if line.startswith(_VERDICT) else line


class Screen:
    """Captures what a callback prints, holds back reports, and keeps a status line below everything else.

    Workers, prompts and Ansible's own warnings print through the one Display and not through a callback. So this takes
    the place of its `display` method, as ansible-runner does.
    """

    def __init__(self, display: Any, live: bool) -> None:
        self.reports: list[str] = []
        self._print, display.display = display.display, self._display
        self._live, self._has_status = live, False
        self._pid = os.getpid()
        # Ansible prints from its main thread, and from the one that receives results.
        self._lock, self._thread = threading.RLock(), threading.local()

    def _display(self, msg: str, color: str | None = None, stderr: bool = False, *args: Any, **options: Any) -> None:
        if os.getpid() != self._pid or options.get("log_only"):
            self._print(msg, color, stderr, *args, **options)
        elif isinstance(msg, ReportText):
            self.reports.append(msg)
        elif (captured := getattr(self._thread, "captured", None)) is not None:
            captured.append(Message(msg, color, stderr))
        else:
            with self._lock:
                self.status("")
                self._print(msg, color, stderr, *args, **options)

    def print(self, text: str, color: str | None = None, stderr: bool = False) -> None:
        self._display(text, color, stderr)

    @contextlib.contextmanager
    def capture(self) -> Iterator[list[Message]]:
        """Collect what this thread prints meanwhile, in place of printing it."""
        captured: list[Message] = []
        self._thread.captured = captured
        try:
            yield captured
        finally:
            self._thread.captured = None

    def status(self, text: str) -> None:
        """Replace the status line, if there is a terminal. Empty text removes it."""
        with self._lock:
            if self._live and (text or self._has_status):
                sys.stdout.write(_ERASE_LINE + one_line(text)[: shutil.get_terminal_size().columns - 1])
                sys.stdout.flush()
                self._has_status = bool(text)

    def print_reports(self) -> str:
        """Print the reports that were held back, and return the line of the last verdict among them."""
        reports, self.reports = self.reports, []
        lines = [line for report in reports for line in report.rstrip("\n").split("\n")]
        if lines:
            self.print("\n".join(map(_coloured, lines)))
        return next((_coloured(line) for line in reversed(lines) if line.startswith(_VERDICT)), "")
