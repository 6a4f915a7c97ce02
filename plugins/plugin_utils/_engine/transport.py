"""How the engine reaches a node. `_ansible/transport.py` does so for playbooks, and `_sessions` for the command."""

from __future__ import annotations

import re
from typing import Any, Protocol

from ...module_utils._common.redaction import redact
from ...module_utils._model.operation import ProblemCause, ProblemKind

_BOILERPLATE = re.compile(
    r"Data could not be sent to remote host \S+ Make sure this host can be reached over ssh:"
    r"|@[@ ]+(?=WARNING)|@[@ ]+IT IS POSSIBLE THAT .*? has just been changed\."
    r"|Please contact your system administrator\. Add correct host key in .*? of this message\."
    r"|remove with: ssh-keygen -f \S+ -R \S+|Warning: Permanently added .*? known hosts\.( /)?"
)
_MAX_OUTPUT, _MAX_MESSAGE = 16_000, 600


class TransportError(Exception):
    """The node cannot be reached, or cannot run Python."""

    def __init__(self, kind: ProblemKind, message: str, cause: ProblemCause | None = None) -> None:
        super().__init__(message)
        self.kind, self.cause = kind, cause

    @property
    def summary(self) -> str:
        """The message on one short line, with no secret. A login banner may be long, and the cause follows it."""
        text = redact(" ".join(_BOILERPLATE.sub("", " ".join(str(self)[:_MAX_OUTPUT].split())).split()))
        # The output after the colon may have been all boilerplate.
        text = text.removesuffix(":")
        return text if len(text) <= _MAX_MESSAGE else f"{text[:100]} ... {text[100 - _MAX_MESSAGE :]}"


class NodeTransport(Protocol):
    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """Pass the message to the node's supervisor, and return the response, or one that says `pending`.

        A message with a `context` starts the supervisor, and one with `poll` asks for the response that is pending.
        A node that works answers within `timeout_s`, to which the transport adds its own time to connect. Raises
        TransportError, also when that time has passed.
        """

    def renew_login(self, host: str) -> None:
        """Make sure that the next message arrives in a login with the node's current resource limits."""
