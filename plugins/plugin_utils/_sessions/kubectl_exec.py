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

from ...module_utils._agent.client import POLL_S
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

_RETRIES, _PAUSE_S = 2, 1
_CANNOT_RUN = re.compile(rf"{NO_PYTHON}|/bin/sh.*no such file")
_QUERY = re.compile(rb'\?command=[^\s"]*')
"""The part of an error's URL that has the whole start script."""


class _InterruptedError(Exception):
    """The connection broke after a message had been sent."""


class ExecTransport:
    """A NodeTransport. No connection has to last, so a run outlives most short outages of the API server."""

    def __init__(self, kubectl: Kubectl, pod_of: Callable[[str], PodView], python: str | None = None) -> None:
        self._kubectl, self._pod_of, self._script = kubectl, pod_of, start_script(python)
        self._slots = threading.Semaphore(AT_ONCE)

    def _exec(self, pod: PodView, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """Return the response. A ChannelError means that nothing was sent, or that the pod is silent."""
        inbox = Inbox()
        process = Process(
            self._kubectl.exec_argv(pod, self._script),
            lambda line: inbox.add_line(_QUERY.sub(b"", line)),
            functools.partial(inbox.close, "kubectl exec ended"),
        )
        try:
            inbox.receive(timeout_s)
            process.write(json.dumps(pod_client_program(message), default=encode).encode() + b"\n")
            try:
                return dict(inbox.receive(timeout_s))
            except ChannelTimeoutError:
                raise
            except ChannelError as error:
                raise _InterruptedError(error) from None
        finally:
            end_all([process], 1)

    def _error(self, pod: PodView, error: ChannelError) -> TransportError:
        if re.search(r'cannot \w+ resource "pods', str(error)):
            raise KubectlError(("exec",), str(error))
        if _CANNOT_RUN.search(str(error)):
            return TransportError("pod", str(error), "no_python")
        try:
            ended = why_ended(self._kubectl.json("get", "pod", pod.name, "--ignore-not-found"), pod.container)
        except KubectlError as outage:
            return TransportError("unavailable", f"the API server does not answer: {outage.output}")
        return (
            TransportError(ended.kind, ended.message, ended.cause)
            if ended
            else TransportError("pod", str(error), "node_lost")
        )

    def _deliver(self, pod: PodView, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """Send the message, and try again for as long as the API server is away."""
        deadline, retries = time.monotonic() + timeout_s, 0
        while True:
            try:
                return self._exec(pod, message, timeout_s)
            except ChannelError as failure:
                error = self._error(pod, failure)
            retries += error.cause == "node_lost"
            may_pass = error.kind == "unavailable" or (error.cause == "node_lost" and retries <= _RETRIES)
            if not may_pass or time.monotonic() > deadline:
                raise error
            time.sleep(_PAUSE_S)

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        pod = self._pod_of(host)
        with self._slots:
            try:
                return self._deliver(pod, message, timeout_s)
            except _InterruptedError as error:
                lost = TransportError("unavailable", f"a response was lost on its way from the pod: {error}")
            # A slow request leaves its response with a relay, which starts once the request has taken `POLL_S`.
            time.sleep(0 if "poll" in message else POLL_S)
            with contextlib.suppress(_InterruptedError):
                if "problem" not in (
                    response := self._deliver(pod, {"name": message["name"], "poll": True}, timeout_s)
                ):
                    return response
            raise lost

    def become_root(self, _host: str) -> bool:
        """Refuse, since a pod's manifest says who runs it."""
        return False

    def renew_login(self, host: str) -> None:
        """Do nothing, since a pod's limits never change."""
