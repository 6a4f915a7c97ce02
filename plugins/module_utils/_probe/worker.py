"""One rank of the all-reduce. It runs in the job's own Python, and works with torch 1.13 and later."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import socket
import sys
import threading
import time
from datetime import timedelta
from functools import partial
from typing import Any, Callable

from .._agent.channel import tell_parent

# One element, then sizes that span many packets and do not divide evenly among the ranks.
_ELEMENTS = {"gloo": (1, 262_147), "nccl": (1, 262_147, 16_777_259)}
_PATTERN = 251
_MOST_REPEATS = 20


def _die_with_agent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _meet(store: Any, place: str, world_size: int) -> None:
    if store.add(f"{place} count", 1) == world_size:
        store.set(place, "all")
    store.wait([place])


def _open_store(make: Callable[..., Any], **options: Any) -> Any:
    """Debian builds torch without libuv, and the first releases with libuv take a socket only for the older server."""
    try:
        return make(**options)
    except RuntimeError as error:
        if "libuv" not in str(error):
            raise
        return make(**options, use_libuv=False)


def _host_store(open_store: Callable[..., Any], address: str, port: int) -> Any:
    """Left to itself, torch listens on all addresses. Before 2.1 it cannot be given a socket."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    server = socket.create_server((address, port), family=family)
    with server, contextlib.suppress(TypeError, NotImplementedError):
        store = open_store(master_listen_fd=server.fileno())
        server.detach()
        return store
    return open_store()


def _join(distributed: Any, order: dict[str, Any], rank: int, token: str) -> Any:
    """Wait for every rank here, so that the short timeouts which follow need not allow for a slow start."""
    address, port, world_size = order["master_address"], order["master_port"], order["world_size"]
    timeout = timedelta(seconds=order["join_timeout_s"])
    make = partial(distributed.TCPStore, address, port, world_size, rank == 0, timeout, wait_for_workers=False)
    open_store = partial(_open_store, make)
    bare = open_store() if rank else _host_store(open_store, address, port)
    # The store lets anyone in, so its keys take knowing the token. Errors print them, hence the digest.
    store = distributed.PrefixStore(hashlib.sha256(f"store {token}".encode()).hexdigest()[:16], bare)
    _meet(store, "joined", world_size)
    bare.set_timeout(timedelta(seconds=order["timeout_s"]))
    return store


def find_wrong_values(torch: Any, result: Any, world_size: int) -> str | None:
    """Compare with the sum of every rank's `contribution`. Integers make it exact in any order."""
    pattern = contribution(torch, len(result), 0, result.device) - 1
    expected = pattern * world_size + world_size * (world_size + 1) // 2
    wrong = (result != expected).nonzero().flatten()
    if not len(wrong):
        return None
    first = int(wrong[0])
    return f"{len(wrong)} of {len(result)} values are wrong: element {first} is {result[first]}, not {expected[first]}"


def contribution(torch: Any, elements: int, rank: int, device: Any) -> Any:
    return torch.arange(elements, dtype=torch.int32, device=device) % _PATTERN + rank + 1


def _sweep(torch: Any, store: Any, order: dict[str, Any], rank: int, device: Any) -> list[tuple[int, float]]:
    """The mean microseconds of each size. Rank 0 decides how often and how far, so that all do the same."""

    def reduce(values: Any, times: int) -> float:
        started = time.perf_counter()
        for _time in range(times):
            torch.distributed.all_reduce(values)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / times

    timings, end = [], time.monotonic() + order["sweep_s"]
    for size in order["sizes"]:
        tell_parent({"phase": "sweep", "bytes": size})
        values = torch.zeros(size // 4, dtype=torch.int32, device=device)
        seconds = reduce(values, 1)
        if rank == 0:
            repeats = min(int(order["sweep_s"] / len(order["sizes"]) / seconds), _MOST_REPEATS)
            goes_on = size < order["large_bytes"] or time.monotonic() + (repeats + 4) * seconds < end
            store.set(f"sweep {size}", f"{repeats} {goes_on:d}")
        repeats, more = map(int, store.get(f"sweep {size}").split())
        if repeats:
            # The store answers the ranks in turn, and this brings them level again.
            reduce(values[:1], 1)
            seconds = reduce(values, repeats)
        timings.append((size, round(seconds * 1e6, 2)))
        if not more:
            break
    return timings


def _run(order: dict[str, Any], local_rank: int, token: str) -> tuple[str, str | None]:
    backend, world_size, rank = order["backend"], order["world_size"], order["first_rank"] + local_rank
    tell_parent({"phase": "import"})
    import torch
    from torch import distributed

    if not distributed.is_available() or not getattr(distributed, f"is_{backend}_available")():
        return "unsupported", f"torch {torch.__version__} in {sys.executable} was built without {backend}"
    device = torch.device("cpu")
    if backend == "nccl":
        tell_parent({"phase": "gpu"})
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
        torch.zeros(1, device=device)

    tell_parent({"phase": "rendezvous"})
    store = _join(distributed, order, rank, token)
    tell_parent({"phase": "connect"})
    timeout = timedelta(seconds=order["timeout_s"])
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=timeout)
    # NCCL connects only at the first collective, and reading the value waits for that.
    first = torch.zeros(1, dtype=torch.int32, device=device)
    distributed.all_reduce(first)
    first.item()

    wrong = None
    for elements in _ELEMENTS[backend]:
        tell_parent({"phase": "all-reduce", "bytes": 4 * elements})
        values = contribution(torch, elements, rank, device)
        distributed.all_reduce(values)
        wrong = wrong or find_wrong_values(torch, values, world_size)
    timings = _sweep(torch, store, order, rank, device)

    # A rank that left early would break its peers' last transfers, and rank 0 takes the store with it.
    tell_parent({"phase": "finish", "timings": timings})
    _meet(store, "reduced", world_size)
    store.set(f"left {rank}", "yes")
    if rank == 0:
        store.wait([f"left {other}" for other in range(world_size)])
    return ("wrong", wrong) if wrong else ("passed", None)


def main(arguments: dict[str, Any], _sources: dict[str, str]) -> None:
    # The kernel delivers this even while a library holds the interpreter.
    signal.alarm(int(arguments["deadline_s"]) + 5)
    threading.Thread(target=_die_with_agent, daemon=True).start()
    try:
        outcome, error = _run(arguments["order"], arguments["local_rank"], arguments["token"])
    except Exception as exception:
        outcome, error = "failed", f"{type(exception).__name__}: {exception}"
    tell_parent({"outcome": outcome, "error": error})
    os._exit(0)
