"""The services that a delegate host offers, by name."""

from __future__ import annotations

from typing import Any, Callable, Literal

from .._common.channel import send_to_parent
from .._common.codec import decode
from .._model.scheduler import SchedulerRequest
from . import history
from .kubectl import run_kubectl
from .scheduler.serve import serve

Service = Literal["history", "scheduler", "kubectl"]

TIMEOUT_S = 600

SERVICES: dict[Service, Callable[[Any], Any]] = {
    "history": history.serve,
    "scheduler": lambda request: serve(decode(SchedulerRequest, request)),
    "kubectl": lambda request: run_kubectl(*request),
}


def main(arguments: tuple[Service, Any], _sources: dict[str, str]) -> None:
    """Answer one request that has come over an ssh session."""
    service, request = arguments
    send_to_parent(SERVICES[service](request))
