"""Send one request to the host of the history or of the scheduler's commands, in an ssh session of its own."""

from __future__ import annotations

from typing import Any

from ...module_utils._agent.client import START_TIMEOUT_S
from ...module_utils._common.channel import ChannelError, Child
from ...module_utils._delegate.services import TIMEOUT_S, Service
from .._engine.bundle import delegate_sources
from .ssh import SshTransport, Target


def call_delegate(host: str, ssh_config: str | None, service: Service, request: Any) -> tuple[Any, str | None]:
    """Return the response as JSON data, or else the error."""
    target = Target(None if host == "localhost" else host)
    child = Child(SshTransport({host: target}, ssh_config).command_line(host))
    try:
        child.load(delegate_sources(), "_delegate.services", [service, request], START_TIMEOUT_S)
        return child.receive(TIMEOUT_S), None
    except ChannelError as error:
        return None, str(error)
    finally:
        child.process.kill()
        child.process.wait()
