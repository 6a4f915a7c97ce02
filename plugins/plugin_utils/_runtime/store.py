"""What one play's tasks know in common.

Action plugins run in forked workers and share no memory. Task results would do, but then every snapshot would pass
through `hostvars`, the templating engine and the job's output. These files lie in Ansible's own temporary folder on
the controller, which only this user can read and which Ansible removes at exit.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants


class Store:
    def __init__(self, play_id: str, purpose: str) -> None:
        self._folder = Path(constants.DEFAULT_LOCAL_TMP, f"railyard-{purpose}-{play_id}")
        self._folder.mkdir(mode=0o700, exist_ok=True)

    def _path(self, kind: str, host: str) -> Path:
        return self._folder / f"{kind}.{quote(host, safe='')}"

    def _draft(self, value: Any) -> Path:
        draft = self._folder / f"draft.{os.getpid()}"
        draft.write_bytes(pickle.dumps(value))
        return draft

    def put(self, kind: str, host: str, value: Any) -> None:
        self._draft(value).replace(self._path(kind, host))

    def get(self, kind: str, host: str) -> Any:
        try:
            return pickle.loads(self._path(kind, host).read_bytes())
        except FileNotFoundError:
            return None

    def token(self) -> str:
        """The secret that this play's listeners ask for. The first worker to want it makes it."""
        draft = self._draft(secrets.token_hex(16))
        with contextlib.suppress(FileExistsError):
            os.link(draft, self._path("token", ""))
        draft.unlink()
        return str(self.get("token", ""))
