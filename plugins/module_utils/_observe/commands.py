"""Read files and run tools on a node that may be broken: nothing here raises or hangs."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from typing import NamedTuple

_MAX_FILE_BYTES = 8 << 20
_PIECE_BYTES = 16 << 10
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


class Output(NamedTuple):
    ok: bool
    text: str
    timed_out: bool = False


def read(path: str) -> str:
    """The file's text, or nothing: sysfs answers many reads with EINVAL."""
    try:
        with open(path, "rb", buffering=0) as file:
            # In pieces, because /proc/sys refuses a large read.
            pieces = itertools.islice(iter(lambda: file.read(_PIECE_BYTES), b""), _MAX_FILE_BYTES // _PIECE_BYTES)
            return b"".join(pieces).decode(errors="replace")
    except OSError:
        return ""


def read_value(path: str) -> str:
    return read(path).strip()


def numbered_lines(path: str) -> list[tuple[int, str]]:
    return list(enumerate(read(path).split("\n"), 1))


def entries(folder: str) -> list[str]:
    """The folder's names with numbers in numeric order, or none."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{_ADMIN_PATH}")


def run(argv: list[str], timeout_s: float = 20, **variables: str) -> Output:
    """The tool's standard output, or why there is none."""
    try:
        process = subprocess.Popen(
            [find_tool(argv[0]) or argv[0], *argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C", **variables},
        )
    except OSError as error:
        return Output(False, f"{argv[0]}: {error.strerror}")
    try:
        stdout, stderr = process.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        # A tool stuck in a driver does not die, so the wait for it is bounded too.
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        return Output(False, f"{argv[0]} gave no answer in {timeout_s:.0f} s", timed_out=True)
    ok = process.returncode == 0
    return Output(ok, (stdout if ok else stderr or stdout).decode(errors="replace").strip())
