"""The requests and results of the streams that keep the rails loaded during a soak."""

from __future__ import annotations

from .._common.frozen import frozen
from .operation import Operation
from .traffic import VerbsEndpoint

AWAIT_RANKS = Operation("await_ranks", "allreduce.AllreduceProbe", "collect", is_load=True)
START_STREAMS = Operation("start_streams", "soak.SoakProbe", "start", is_load=True)
READ_STREAMS = Operation("read_streams", "soak.SoakProbe", "collect", is_load=True)
COLLECT_STREAMS = Operation("collect_streams", "soak.SoakProbe", "collect", is_load=True)


@frozen
class StreamRequest:
    """Traffic to one peer on one rail, as a series of bandwidth tests. Without `verbs` it uses TCP."""

    peer: str
    rail: str
    endpoints: tuple[tuple[str, int], ...]
    source: str | None
    verbs: tuple[VerbsEndpoint, VerbsEndpoint] | None
    from_outside: bool = False


@frozen
class Stall:
    """A test that moved no data, stopped moving it, or could not connect."""

    at_s: float
    """When that test began, in seconds since the node's streams started."""
    error: str


@frozen
class StreamResult:
    """What one stream did in one stage of the soak."""

    peer: str
    rail: str
    samples: int
    """How many tests gave a rate."""
    mean_gbps: float
    best_gbps: float
    stalls: int = 0
    first_stall: Stall | None = None
