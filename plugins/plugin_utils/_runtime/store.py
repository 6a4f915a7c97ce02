"""What one play's tasks know in common.

Action plugins run in forked workers and share no memory. Task results would do, but then every snapshot would pass
through `hostvars`, the templating engine and the job's output. These files lie in Ansible's own temporary folder on
the controller, which only this user can read and which Ansible removes at exit.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants


class Store:
    def __init__(self, play_id: str, purpose: str) -> None:
        self._folder = Path(constants.DEFAULT_LOCAL_TMP, f"railyard-{purpose}-{play_id}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._starts: dict[str, dict[str, int]] = {}

    def _path(self, kind: str, host: str) -> str:
        return f"{self._folder}/{kind}.{quote(host, safe='')}"

    def _draft(self, value: Any) -> Path:
        draft = self._folder / f"draft.{os.getpid()}"
        draft.write_bytes(pickle.dumps(value))
        return draft

    def put(self, kind: str, host: str, value: Any) -> None:
        self._draft(value).replace(self._path(kind, host))

    def put_each(self, kind: str, values: Mapping[str, Any]) -> None:
        """Every host's value in one indexed file. It is for a kind that `put` is not used for, while nobody reads."""
        starts = {}
        with open(self._path(f"{kind}-all", ""), "wb") as file:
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

    def get(self, kind: str, host: str) -> Any:
        if (value := self._read(kind, host)) is not None:
            return value
        if not self._starts.get(kind):
            self._starts[kind] = self._read(f"{kind}-index", "") or {}
        start = self._starts[kind].get(host)
        return None if start is None else self._read(f"{kind}-all", "", start)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Other workers that come here wait until this one has left."""
        with open(self._path("lock", ""), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def token(self) -> str:
        """The secret that this play's listeners ask for. The first worker to want it makes it."""
        draft = self._draft(secrets.token_hex(16))
        with contextlib.suppress(FileExistsError):
            os.link(draft, self._path("token", ""))
        draft.unlink()
        return str(self.get("token", ""))
