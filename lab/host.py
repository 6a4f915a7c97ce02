"""The machine that hosts the lab: its commands, its processes and its cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
CACHE = Path("/var/cache/railyard-lab")
STATE = Path("/var/lib/railyard-lab")

_STARTED = time.monotonic()


class LabError(Exception):
    """The lab cannot do what was asked; the message says why."""


def progress(message: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {message}", flush=True)


def run(*argv: str | Path, stdin: str = "") -> str:
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        command = " ".join(map(str, argv))
        raise LabError(f"{command} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


def wait_until(condition: Callable[[], bool], timeout_s: float, failure: Callable[[], str]) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(failure())
        time.sleep(0.2)


def cached(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """Return the directory that `build` fills, building it again only when `recipe` changes."""
    directory = CACHE / name
    stamp = directory / ".recipe"
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            build(directory)
            stamp.write_text(digest)
    return directory


def _identity(pid: int) -> str | None:
    """Return a string that distinguishes a live process from a later one with the same pid."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if fields[0] == "Z" else f"{pid} {fields[19]} {boot}"


def spawn(argv: list[str], pid_file: Path) -> None:
    """Start a process that outlives this one. Its output goes beside `pid_file`."""
    with pid_file.with_suffix(".log").open("w") as log:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    pid_file.write_text(_identity(process.pid) or "")


def live_pid(pid_file: Path) -> int | None:
    """Return the recorded pid if that process is still running, or else None."""
    recorded = pid_file.read_text()
    pid = int(recorded.split()[0]) if recorded else 0
    return pid if _identity(pid) == recorded else None


def kill(pid_file: Path) -> None:
    if pid := live_pid(pid_file):
        handle = os.pidfd_open(pid)
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [], 30)
        os.close(handle)
