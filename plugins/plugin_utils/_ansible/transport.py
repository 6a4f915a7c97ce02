"""Reach a node through the connection of the current Ansible task."""

from __future__ import annotations

import json
import re
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._common.packing import pack
from ...module_utils._model.operation import ProblemKind
from .._engine.transport import TransportError


class AnsibleTransport:
    """A NodeTransport for one action. A task has one connection, so it reaches only that task's host."""

    def __init__(self, action: Any) -> None:
        self._action = action
        self.discovered_facts: dict[str, Any] = {}

    def _error(self, kind: ProblemKind, message: str) -> TransportError:
        refused = self._action._task.become and re.search(r"sudo|become|privilege escalation", message, re.IGNORECASE)
        return TransportError("context" if refused else kind, message)

    def send(self, host: str, message: dict[str, Any]) -> dict[str, Any]:
        arguments = {"request": pack(message)}
        try:
            result = self._action._execute_module("railyard.fabric._agent", arguments, task_vars=self._action.task_vars)
        except AnsibleError as error:
            raise self._error("connection", str(error)) from None
        if "response" not in result:
            output = (str(result.get(key) or "") for key in ("msg", "module_stderr", "module_stdout"))
            raise self._error("python", " ".join(output))
        self.discovered_facts = result.get("ansible_facts", {})
        return dict(json.loads(result["response"]))

    def renew_login(self, host: str) -> None:
        # Without root the job's limits are the connection's, and a persistent one has those of when it was opened.
        if not self._action._task.become and self._action._get_remote_user() != "root":
            self._action._connection.reset()
