"""Read files and run tools on a node that may be broken: nothing here raises or hangs."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import selectors
import shutil
import stat
import subprocess
import sys
import threading
import time
from typing import Any, Iterator, NamedTuple

from .files import open_descriptor

_MAX_FILE_BYTES = 8 << 20
_MAX_OUTPUT_BYTES = 32 << 20
_PIECE_BYTES = 16 << 10
_ADMIN_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
_LAST_WORDS_S = 1
_roots_tools_only = False


class Output(NamedTuple):
    ok: bool
    text: str
    timed_out: bool = False


def read(path: str) -> str:
    """The file's text, or nothing: sysfs answers many reads with EINVAL."""
    try:
        descriptor = open_descriptor(path)
        try:
            # In pieces, because /proc/sys refuses a large read.
            pieces = iter(lambda: os.read(descriptor, _PIECE_BYTES), b"")
            return b"".join(itertools.islice(pieces, _MAX_FILE_BYTES // _PIECE_BYTES)).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_value(path: str) -> str:
    return read(path).strip()


def read_number(path: str, base: int = 10) -> int | None:
    """Some drivers give text such as `N/A (no PMA)` for a number."""
    found = re.fullmatch(r"[0-9]{1,20}" if base == 10 else r"(0x)?[0-9a-f]{1,16}", read_value(path))
    return int(found[0], base) if found else None


def numbered_lines(path: str) -> list[tuple[int, str]]:
    return list(enumerate(read(path).split("\n"), 1))


def entries(directory: str) -> list[str]:
    """The directory's names with numbers in numeric order, or none."""
    try:
        names = os.listdir(directory)
    except OSError:
        return []
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))


def _only_root_can_change(path: str, is_above: bool = False) -> bool:
    """In a sticky directory above it, such as /tmp, others cannot replace what is root's."""
    try:
        found = os.stat(path)
    except OSError:
        return False
    shared = found.st_mode & stat.S_IWOTH or (found.st_mode & stat.S_IWGRP and found.st_gid)
    if not os.path.isabs(path) or found.st_uid or (shared and not (is_above and found.st_mode & stat.S_ISVTX)):
        return False
    parents = {os.path.dirname(way) for way in (path, os.path.realpath(path))} - {path}
    return all(_only_root_can_change(parent, is_above=True) for parent in parents)


def restrict_path_to_root_owned() -> None:
    """Root's PATH often has a directory of the job's user, such as a conda environment's."""
    global _roots_tools_only
    _roots_tools_only = os.geteuid() == 0
    if _roots_tools_only:
        directories = os.environ.get("PATH", os.defpath).split(":")
        os.environ["PATH"] = ":".join(filter(_only_root_can_change, directories)) or os.defpath


def find_tool(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{_ADMIN_PATH}")


def is_refused(tool: str) -> bool:
    return _roots_tools_only and not _only_root_can_change(tool)


def _outputs(process: subprocess.Popen[bytes], deadline: float) -> list[bytearray]:
    """What it prints until it ends. A daemon that it starts, such as ssh's, may keep the pipes open for ever."""
    pipes: list[Any] = [process.stdout, process.stderr]
    outputs = [bytearray(), bytearray()]
    with selectors.DefaultSelector() as selector, pipes[0], pipes[1]:
        for pipe, output in zip(pipes, outputs):
            selector.register(pipe, selectors.EVENT_READ, output)
        while selector.get_map() and time.monotonic() < deadline and sum(map(len, outputs)) <= _MAX_OUTPUT_BYTES:
            if process.poll() is not None:
                deadline = min(deadline, time.monotonic() + _LAST_WORDS_S)
            for key, _events in selector.select(0.1):
                key.data.extend(piece := os.read(key.fd, 1 << 16))
                if not piece:
                    selector.unregister(key.fileobj)
    return outputs


def run(argv: list[str], timeout_s: float = 20, **variables: str) -> Output:
    """The tool's standard output, or why there is none."""
    tool = find_tool(argv[0])
    if tool and is_refused(tool):
        return Output(False, f"root does not run {tool}, since another user can change it")
    try:
        process = subprocess.Popen(
            [tool or argv[0], *argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C", **variables},
        )
    except OSError as error:
        return Output(False, f"{argv[0]}: {error.strerror}")
    deadline = time.monotonic() + timeout_s
    stdout, stderr = _outputs(process, deadline)
    flooded = len(stdout) + len(stderr) > _MAX_OUTPUT_BYTES
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0 if flooded else max(deadline - time.monotonic(), 0))
    if process.returncode is None or flooded:
        # A tool stuck in a driver does not die, so the wait for it is bounded too.
        with contextlib.suppress(subprocess.TimeoutExpired, PermissionError):
            process.kill()
            process.wait(1)
        if flooded:
            return Output(False, f"{argv[0]} printed more than 32 MiB")
        return Output(False, f"{argv[0]} gave no answer in {timeout_s:.0f} s", timed_out=True)
    ok = process.returncode == 0
    return Output(ok, (stdout if ok else stderr or stdout).decode(errors="replace").strip())


@contextlib.contextmanager
def watched(what: str, patience_s: float = 60) -> Iterator[None]:
    """A call into a library or a driver cannot be ended. Whoever gives up on this process quotes its last words."""
    timer = threading.Timer(patience_s, print, [f"it hangs in {what}"], {"file": sys.stderr, "flush": True})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
