"""The store of a playbook's run, as files in a private temporary directory on the controller.

Ansible runs each action in a forked worker, so they share no memory. Task results would do, but then every snapshot
would pass through `hostvars`, the templating engine and the job's output.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from .._common.errors import RailyardError
from .controller import remove_when_killed
from .store import Key, Store

T = TypeVar("T")


class FileStore(Store):
    def __init__(self, temporary: Path, name: str, variable: str = "TMPDIR") -> None:
        """`temporary` is removed when the controller exits. `variable` is what sets the directory that it is in."""
        self._all, self._variable = temporary / "railyard", variable
        self._directory = self._all / name
        # After one failure no step may continue, or nodes would be blamed for their missing records.
        if failed := next(temporary.glob("railyard.failed.*"), None):
            raise self._write_error(os.strerror(int(failed.suffix[1:])))
        with self._writing():
            with contextlib.suppress(FileExistsError):
                self._all.mkdir(mode=0o700)
                remove_when_killed(temporary)
            self._directory.mkdir(exist_ok=True)

    def _write_error(self, cause: str | None) -> RailyardError:
        return RailyardError(
            f"Cannot write to {self._all.parents[1]} on the controller: {cause}. "
            f"Make room there, or set {self._variable} to another directory."
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Renaming needs no free space.
            with contextlib.suppress(OSError):
                self._all.rename(f"{self._all}.failed.{error.errno}")
            raise self._write_error(error.strerror) from None

    def _path(self, key: str, host: str = "") -> Path:
        return self._directory / f"{key}.{quote(host, safe='')}"

    def put(self, key: Key[T], host: str, value: T) -> None:
        draft = self._path(f"draft.{os.getpid()}", host)
        with self._writing():
            draft.write_bytes(pickle.dumps(value))
            draft.replace(self._path(key, host))

    def get(self, key: Key[T], host: str = "") -> T | None:
        with contextlib.suppress(FileNotFoundError):
            value: T = pickle.loads(self._path(key, host).read_bytes())
            return value
        return None

    @contextlib.contextmanager
    def lock(self, name: str = "") -> Iterator[None]:
        """Keep other workers out of this block until this one has left it."""
        with self._writing():
            file = self._path(f"{name}-lock").open("w")
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
