"""TCP to an ephemeral port, as Gloo and NCCL use it, with full-size packets in both directions."""

from __future__ import annotations

import os

from .._model.traffic import ProbeError
from .wire import Wire, step

# More than one packet at any MTU, IPoIB's connected mode included.
_ECHO_BYTES = 96 << 10


def check(wire: Wire) -> None:
    sent = os.urandom(_ECHO_BYTES)
    with step("large"):
        wire.connection.sendall(sent)
        received = wire.read(_ECHO_BYTES)
    if received != sent:
        raise ProbeError("content", f"{len(received)} bytes came back, and not the {len(sent)} that were sent")


def serve(wire: Wire) -> None:
    wire.connection.sendall(wire.read(_ECHO_BYTES))
