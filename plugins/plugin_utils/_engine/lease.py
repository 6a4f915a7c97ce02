"""How long a node's probe program waits for its next order before it ends itself."""

from __future__ import annotations

import math

from .._config.settings import Timeouts
from .._rounds import Request

_LEAST_PER_WAVE_S = 10


def lease_s(timeouts: Timeouts, order: Request, hosts: int, forks: int, slowest_start_s: float | None) -> float:
    """Ansible serves every other host before it comes back, `forks` at a time, and no task is slower than the start.

    Until all nodes have started, the slowest may take as long as a start is allowed to.
    """
    if slowest_start_s is None or order.operation == "observe":
        slowest_start_s = Request("observe").timeout_s
    other_waves = math.ceil(hosts / forks) - 1
    waiting_s = order.timeout_s if order.operation.endswith(("_paths", "_flows", "_allreduce")) else 0
    return timeouts.lease_s + waiting_s + other_waves * max(slowest_start_s, _LEAST_PER_WAVE_S)
