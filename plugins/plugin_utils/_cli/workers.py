"""A thread for each node, which lasts for the run."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable, Sequence

from .._common.errors import RailyardError

_Action = Callable[[str], object]

_REFRESH_S = 0.2
_WAKEUPS_PER_S = 20_000
"""Every thread that waits for the interpreter's lock wakes once in a switch interval, and all may wait at once."""


class Workers:
    """The threads are daemons, so that one that waits for a dead node does not keep an interrupted command alive."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._actions: dict[str, queue.SimpleQueue[_Action | None]] = {host: queue.SimpleQueue() for host in hosts}
        self._waiting: dict[str, None] = {}
        self._errors: list[Exception] = []
        self._done = threading.Event()
        sys.setswitchinterval(max(sys.getswitchinterval(), len(hosts) / _WAKEUPS_PER_S))
        try:
            for host in hosts:
                threading.Thread(target=self._serve, args=(host,), daemon=True).start()
        except RuntimeError:
            self.close()
            raise RailyardError(f"{len(hosts)} nodes need as many threads. Raise `ulimit -u` here.") from None

    def _serve(self, host: str) -> None:
        while action := self._actions[host].get():
            try:
                action(host)
            except Exception as error:
                self._errors.append(error)
            del self._waiting[host]
            if not self._waiting:
                self._done.set()

    def run(self, action: _Action, progress: Callable[[list[str]], None]) -> None:
        """Apply the action to all nodes at once, and raise its first error. `progress` gets those that remain."""
        self._waiting = dict.fromkeys(self._actions)
        for actions in self._actions.values():
            actions.put(action)
        while waiting := list(self._waiting):
            progress(waiting)
            self._done.wait(_REFRESH_S)
            self._done.clear()
        if self._errors:
            raise self._errors[0]

    def close(self) -> None:
        for actions in self._actions.values():
            actions.put(None)
