"""Run ansible-playbook without nodes, and measure its memory."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from lab.host import PROJECT


class PlaybookResult(NamedTuple):
    ok: bool
    output: str
    peak_bytes: int
    """The peak resident memory of its largest process."""


def play(*arguments: str | Path, **environment: str) -> PlaybookResult:
    argv = [Path(sys.executable).with_name("ansible-playbook"), *arguments]
    variables = {**os.environ, "LC_ALL": "C.UTF-8", "ANSIBLE_COLLECTIONS_PATH": str(PROJECT / "collections")}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            argv, cwd=PROJECT, env=variables | environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _pid, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        return PlaybookResult(process.returncode == 0, output.read(), usage.ru_maxrss * 1024)
