"""Reach the supervisor in a pod with one `kubectl exec` for each message."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from ...module_utils._common.channel import ChannelError, ChannelTimeoutError, Inbox
from ...module_utils._common.codec import encode
from .._cluster.pods import PodView
from .._engine.bundle import pod_client_program
from .._engine.transport import TransportError
from .._pods.kubectl import Kubectl, KubectlError
from .._pods.status import why_ended
from .process import Process, end_all
from .protocol import NO_PYTHON, start_script

AT_ONCE = 64
"""How many kubectl processes the command runs at a time."""

_RETRY_PAUSES_S = (0.5, 2)
_CANNOT_RUN = re.compile(rf"{NO_PYTHON}|/bin/sh.*no such file")


class ExecTransport:
    """A NodeTransport. No connection has to last, so a restart of an API server between two messages does no harm."""

    def __init__(self, kubectl: Kubectl, pod_of: Callable[[str], PodView], python: str | None = None) -> None:
        self._kubectl, self._pod_of, self._script = kubectl, pod_of, start_script(python)
        self._slots = threading.Semaphore(AT_ONCE)

    def _start(self, pod: PodView, timeout_s: float, stack: contextlib.ExitStack) -> tuple[Process, Inbox]:
        """Start Python in the pod. It has been sent nothing yet, so a failure can be tried again."""
        target = (pod.name, f"--container={pod.container}")
        argv = self._kubectl.argv("exec", "--stdin", *target, "--", "/bin/sh", "-c", self._script)
        pauses_s = list(_RETRY_PAUSES_S)
        while True:
            inbox = Inbox()
            process = Process(argv, inbox.add_line, functools.partial(inbox.close, "kubectl exec ended"))
            stack.callback(end_all, [process], 1)
            try:
                inbox.receive(timeout_s)
                return process, inbox
            except ChannelError as error:
                if re.search(r'cannot \w+ resource "pods', str(error)):
                    raise KubectlError(("exec",), " ".join(inbox.output)) from None
                if not pauses_s or isinstance(error, ChannelTimeoutError) or _CANNOT_RUN.search(str(error)):
                    raise
            time.sleep(pauses_s.pop(0))

    def _error(self, pod: PodView, error: ChannelError) -> TransportError:
        if _CANNOT_RUN.search(str(error)):
            return TransportError("pod", str(error), "no_python")
        with contextlib.suppress(KubectlError):
            if ended := why_ended(self._kubectl.json("get", "pod", pod.name, "--ignore-not-found"), pod.container):
                return TransportError(ended.kind, ended.message, ended.cause)
        return TransportError("pod", str(error), "node_lost")

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        pod = self._pod_of(host)
        with self._slots:
            try:
                with contextlib.ExitStack() as stack:
                    process, inbox = self._start(pod, timeout_s, stack)
                    process.write(json.dumps(pod_client_program(message), default=encode).encode() + b"\n")
                    return dict(inbox.receive(timeout_s))
            except ChannelError as error:
                raise self._error(pod, error) from None

    def become_root(self, _host: str) -> bool:
        """Refuse, since a pod's manifest says who runs it."""
        return False

    def renew_login(self, host: str) -> None:
        """Do nothing, since a pod's limits never change."""
