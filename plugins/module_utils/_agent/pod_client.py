"""The pod's side of one `kubectl exec`: pass the request to the supervisor, and print the response."""

from __future__ import annotations

from typing import Any

from .._common.channel import send_to_parent
from .client import respond


def main(request: dict[str, Any], sources: dict[str, str]) -> None:
    send_to_parent(respond(request, sources))
