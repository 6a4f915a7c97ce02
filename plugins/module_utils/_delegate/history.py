"""The directory that holds history.json and the last runs' reports, on the controller or on another host."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from pathlib import Path
from typing import Callable, Iterator, Literal, TypedDict

from .._common.files import read_file

_MAX_BYTES = 256 << 20
_LOCK_TIMEOUT_S = 60
_MAX_DAMAGED_FILES = 5
_STAMP_PATTERN = r"\d{8}T\d{6}Z-[0-9a-f]{6}"


BYTES_AS_TEXT = "latin-1"
"""The encoding of file contents in messages. It maps every byte to a character, and a damaged file may hold any."""

HistoryOperation = Literal["read", "replace", "archive"]


class HistoryRequest(TypedDict):
    directory: str
    operation: HistoryOperation
    arguments: dict[str, object]


class HistoryResponse(TypedDict, total=False):
    content: str | None
    digest: str
    written: bool
    set_aside: str | None
    path: str
    error: str


def _stamp(time_of_run: str) -> str:
    return f"{re.sub('[-:]', '', time_of_run[:19])}Z-{secrets.token_hex(3)}"


def _write(path: Path, data: bytes) -> None:
    # Others may share the directory, and a symlink with this name must not be followed.
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _open_no_follow(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def _all_but_last(directory: Path, pattern: str, count: int) -> list[Path]:
    """Return the entries to prune. Only names that Railyard gives are matched, so nothing else is ever removed."""
    return sorted(path for path in directory.iterdir() if re.fullmatch(pattern, path.name))[:-count]


class HistoryDirectory:
    """Each public method is an operation, with JSON in and out. All writes are atomic."""

    def __init__(self, path: str) -> None:
        self._directory = Path(os.path.expanduser(path))
        self._file = self._directory / "history.json"

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._directory.mkdir(parents=True, exist_ok=True)
        with open(self._directory / ".lock", "a", opener=_open_no_follow) as lock:
            deadline = time.monotonic() + _LOCK_TIMEOUT_S
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise OSError(f"another process has held {lock.name} for {_LOCK_TIMEOUT_S} s") from None
                    time.sleep(0.1)
            yield

    def _current(self) -> tuple[bytes | None, str]:
        try:
            data = read_file(self._file, _MAX_BYTES)
        except FileNotFoundError:
            return None, ""
        return data, hashlib.sha256(data).hexdigest()

    def read(self) -> HistoryResponse:
        data, digest = self._current()
        return {"content": None if data is None else data.decode(BYTES_AS_TEXT), "digest": digest}

    def replace(self, content: str, digest: str, damaged_at: str | None) -> HistoryResponse:
        """Write history.json, unless another run has done so since `digest` was read."""
        with self._locked():
            old, current = self._current()
            if current != digest:
                return {"written": False}
            backup = damaged_at and f"history.damaged-{_stamp(damaged_at)}.json"
            if backup:
                _write(self._directory / backup, old or b"")
            draft = self._directory / ".history.draft"
            _write(draft, content.encode(BYTES_AS_TEXT))
            if old is not None:
                shutil.copymode(self._file, draft)
            draft.replace(self._file)
            for path in _all_but_last(self._directory, rf"history\.damaged-{_STAMP_PATTERN}\.json", _MAX_DAMAGED_FILES):
                path.unlink()
        return {"written": True, "set_aside": backup}

    def archive(self, files: dict[str, str], finished_at: str, is_whole: bool, runs: int) -> HistoryResponse:
        """Store a run's files, and prune old runs.

        `latest` links to the last run of the whole cluster, which is kept however many partial runs follow.
        """
        with self._locked():
            draft, run = self._directory / ".run.draft", self._directory / "runs" / _stamp(finished_at)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            for name, content in files.items():
                _write(draft / name, content.encode(BYTES_AS_TEXT))
            run.parent.mkdir(exist_ok=True)
            draft.rename(run)
            latest = self._directory / "latest"
            if is_whole:
                link = self._directory / ".latest.draft"
                link.unlink(missing_ok=True)
                link.symlink_to(run.relative_to(self._directory))
                link.replace(latest)
            for path in _all_but_last(run.parent, _STAMP_PATTERN, runs):
                if path != run and path.name != latest.resolve().name:
                    shutil.rmtree(path)
        return {"path": str(run)}


def serve(request: HistoryRequest) -> HistoryResponse:
    operation: Callable[..., HistoryResponse] = getattr(HistoryDirectory(request["directory"]), request["operation"])
    try:
        return operation(**request["arguments"])
    except OSError as error:
        return {"error": str(error)}
