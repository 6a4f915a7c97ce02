"""How the engine reaches a node. `_ansible/transport.py` does so for playbooks, and `_sessions` for the command."""

from __future__ import annotations

from typing import Any, Protocol

from ...module_utils._model.operation import ProblemKind


class TransportError(Exception):
    """The node cannot be reached, or cannot run Python."""

    def __init__(self, kind: ProblemKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class NodeTransport(Protocol):
    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """Pass the message to the node's supervisor, and return the response, or one that says `pending`.

        A message with a `context` starts the supervisor, and one with `poll` asks for the response that is pending.
        A node that works answers within `timeout_s`, to which the transport adds its own time to connect. Raises
        TransportError, also when that time has passed.
        """

    def renew_login(self, host: str) -> None:
        """Make sure that the next message arrives in a login with the node's current resource limits."""
