"""One rank of the all-reduce: its phases, its value check and its sweep. It runs in the job's own Python."""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Any

from .._common.channel import send_to_parent
from .._common.codec import decode
from .._model.traffic import GroupRequest
from .libnccl_rank import LibncclRank
from .rank import PeerError, Rank, UnsupportedError, finish
from .shared_memory import remove_segments
from .torch_rank import TorchRank
from .values import VALUE_BYTES, contribution, find_wrong_values

_RANKS: dict[str, type[Rank]] = {"torch": TorchRank, "libnccl": LibncclRank}
_MOST_REPEATS = 20


def _die_with_agent() -> None:
    while os.read(0, 1):
        pass
    remove_segments()
    os._exit(1)


def _check_values(rank: Rank, order: GroupRequest) -> str | None:
    """Sum one value, then counts that span many packets and do not divide evenly among the ranks."""
    wrong = None
    for count in order.value_counts:
        send_to_parent({"phase": "all-reduce", "bytes": VALUE_BYTES * count})
        result = rank.sum_integers(contribution(count, rank.number))
        wrong = wrong or find_wrong_values(result, order.world_size)
    return wrong


def _sweep(rank: Rank, order: GroupRequest) -> list[tuple[int, float]]:
    """Return the mean microseconds of each size. Rank 0 decides how often and how far, so that all do the same."""
    timings, end = [], time.monotonic() + order.sweep_s
    for size in order.sizes:
        send_to_parent({"phase": "sweep", "bytes": size})
        with rank.zeros(size) as values:
            # NCCL connects an algorithm when a size first needs it, so the first pass only warms up.
            warm_up_s = rank.time_sums(values, size, 1)
            repeats = min(max(int(order.sweep_s / len(order.sizes) / warm_up_s), 1), _MOST_REPEATS)
            # The next size is four times this one, and takes two passes at least.
            goes_on = size < order.large_bytes or time.monotonic() + (repeats + 8) * warm_up_s < end
            repeats, goes_on = rank.broadcast(f"sweep {size}", [repeats, goes_on])
            # The ranks hear that in turn, and this brings them level again.
            rank.time_sums(values, VALUE_BYTES, 1)
            timings.append((size, round(rank.time_sums(values, size, repeats) / repeats * 1e6, 2)))
        if not goes_on:
            break
    return timings


def _run(order: GroupRequest, local_rank: int, token: str) -> str | None:
    """Go through every phase, and return what was wrong with the values."""
    send_to_parent({"phase": "import"})
    rank = _RANKS[order.tool](order, local_rank)
    if order.backend == "nccl":
        send_to_parent({"phase": "gpu"})
        rank.open_gpu()
    send_to_parent({"phase": "rendezvous"})
    rank.join(token)
    send_to_parent({"phase": "connect"})
    rank.connect()
    # NCCL connects only at the first collective.
    rank.sum_integers(bytearray(VALUE_BYTES))
    wrong = _check_values(rank, order)
    timings = _sweep(rank, order)
    # A rank that left early would break its peers' last transfers.
    send_to_parent({"phase": "finish", "timings": timings})
    rank.leave()
    return wrong


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    order = decode(GroupRequest, arguments["order"])
    # The kernel delivers this even while a library holds the interpreter.
    signal.alarm(int(order.deadline_s) + 5)
    threading.Thread(target=_die_with_agent, daemon=True).start()
    try:
        wrong = _run(order, arguments["local_rank"], arguments["token"])
    except UnsupportedError as error:
        finish("unsupported", str(error))
    except PeerError as error:
        finish("failed", str(error), waited_for_peer=True)
    except Exception as exception:
        finish("failed", f"{type(exception).__name__}: {exception}")
    finish("wrong" if wrong else "passed", wrong)
