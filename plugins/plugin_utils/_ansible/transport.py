"""Reach a node through the connection of the current Ansible task."""

from __future__ import annotations

import contextlib
import json
import os
import re
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._common.frozen import generate_all
from ...module_utils._common.packing import pack
from ...module_utils._model.operation import ProblemKind
from .._engine.bundle import client_program
from .._engine.transport import TransportError
from .deadline import DeadlineExceeded, deadline

_RESET_TIMEOUT_S = 10

# Ansible imports an action once, and then forks a worker for each host, which would otherwise each do this again.
os.register_at_fork(before=generate_all)


def _reset_connection(action: Any) -> None:
    """Close the persistent connection. If that fails, so will its next use, which reports the cause."""
    with contextlib.suppress(DeadlineExceeded, AnsibleError), deadline(_RESET_TIMEOUT_S):
        action._connection.reset()


def run_module(action: Any, name: str, request: Any, timeout_s: float) -> dict[str, Any]:
    """Run one of Railyard's modules over the task's connection, and return its result.

    Raises AnsibleError, also if there is no result within `timeout_s` plus Ansible's timeout for connecting.
    """
    limit_s = timeout_s + float(action._play_context.timeout)
    try:
        with deadline(limit_s):
            arguments = {"request": pack(request)}
            return dict(action._execute_module(f"railyard.fabric.{name}", arguments, task_vars=action.task_vars))
    except DeadlineExceeded:
        # Ansible's removal of its temporary directory, and any later task, would wait on the same dead connection.
        action._connection._shell.tmpdir = None
        _reset_connection(action)
        raise AnsibleConnectionFailure(f"The host did not answer for {limit_s:.0f} s.") from None


class AnsibleTransport:
    """A NodeTransport for one action. A task has one connection, so it reaches only that task's host."""

    def __init__(self, action: Any) -> None:
        self._action = action
        self.discovered_facts: dict[str, Any] = {}

    def _error(self, kind: ProblemKind, message: str) -> TransportError:
        refused = self._action._task.become and re.search(r"sudo|become|privilege escalation", message, re.IGNORECASE)
        return TransportError("context" if refused else kind, message)

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        try:
            result = run_module(self._action, "_agent", client_program(message), timeout_s)
        except AnsibleError as error:
            raise self._error("connection", str(error)) from None
        if "response" not in result:
            output = (str(result.get(key) or "") for key in ("msg", "module_stderr", "module_stdout"))
            raise self._error("python", " ".join(output))
        self.discovered_facts |= result.get("ansible_facts", {})
        return dict(json.loads(result["response"]))

    def renew_login(self, host: str) -> None:
        # Without root the job's limits are the connection's, and a persistent one has those of when it was opened.
        if not self._action._task.become and self._action._get_remote_user() != "root":
            _reset_connection(self._action)
