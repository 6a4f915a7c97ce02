"""What one play's tasks know in common.

Action plugins run in forked workers and share no memory. Task results would do, but then every snapshot would pass
through `hostvars`, the templating engine and the job's output. These files lie in Ansible's own temporary directory on
the controller, which only this user can read.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, overload
from urllib.parse import quote

from ansible import constants

from .._common.errors import RailyardError
from .controller import remove_when_killed

T = TypeVar("T")


class Key(str, Generic[T]):
    """The name of a kind of value in the store, with the type of those values."""


def _refusal(cause: str) -> RailyardError:
    return RailyardError(
        f"Cannot write to {Path(constants.DEFAULT_LOCAL_TMP).parent} on the controller: {cause}. "
        "Make room there, or set ANSIBLE_LOCAL_TEMP to another directory."
    )


class Store:
    def __init__(self, play_id: str, purpose: str) -> None:
        self._all = Path(constants.DEFAULT_LOCAL_TMP, "railyard")
        self._directory = self._all / f"{purpose}-{play_id}"
        self._starts: dict[str, dict[str, int]] = {}
        # After one failure no task goes on, or nodes would be blamed for their missing records.
        if failed := next(self._all.parent.glob("railyard.failed.*"), None):
            raise _refusal(os.strerror(int(failed.suffix[1:])))
        with self._writing():
            with contextlib.suppress(FileExistsError):
                self._all.mkdir(mode=0o700)
                remove_when_killed(self._all.parent)
            self._directory.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Renaming needs no room.
            with contextlib.suppress(OSError):
                self._all.rename(f"{self._all}.failed.{error.errno}")
            raise _refusal(str(error.strerror)) from None

    def _path(self, kind: str, host: str) -> str:
        return f"{self._directory}/{kind}.{quote(host, safe='')}"

    def _draft(self, value: Any) -> Path:
        draft = self._directory / f"draft.{os.getpid()}"
        draft.write_bytes(pickle.dumps(value))
        return draft

    def put(self, kind: Key[T] | str, host: str, value: T) -> None:
        with self._writing():
            self._draft(value).replace(self._path(kind, host))

    def put_each(self, kind: Key[T] | str, values: Mapping[str, T]) -> None:
        """Every host's value in one indexed file. It is for a kind that `put` is not used for, while nobody reads."""
        starts = {}
        with self._writing(), open(self._path(f"{kind}-all", ""), "wb") as file:
            for host, value in values.items():
                starts[host] = file.tell()
                file.write(pickle.dumps(value))
        self.put(f"{kind}-index", "", starts)
        self._starts[kind] = starts

    def _read(self, kind: str, host: str, start: int = 0) -> Any:
        try:
            with open(self._path(kind, host), "rb") as file:
                file.seek(start)
                return pickle.load(file)
        except FileNotFoundError:
            return None

    @overload
    def get(self, kind: Key[T], host: str = "") -> T | None: ...

    @overload
    def get(self, kind: str, host: str = "") -> Any: ...

    def get(self, kind: Key[T] | str, host: str = "") -> Any:
        if (value := self._read(kind, host)) is not None:
            return value
        if not self._starts.get(kind):
            self._starts[kind] = self._read(f"{kind}-index", "") or {}
        start = self._starts[kind].get(host)
        return None if start is None else self._read(f"{kind}-all", "", start)

    def get_many(self, kind: Key[T], hosts: Iterable[str]) -> dict[str, T]:
        return {host: value for host in hosts if (value := self.get(kind, host)) is not None}

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Other workers that come here wait until this one has left."""
        with open(self._path("lock", ""), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def token(self) -> str:
        """The secret that this play's listeners ask for. The first worker to want it makes it."""
        with self._writing():
            draft = self._draft(secrets.token_hex(16))
            with contextlib.suppress(FileExistsError):
                os.link(draft, self._path("token", ""))
            draft.unlink()
        return str(self.get("token", ""))
