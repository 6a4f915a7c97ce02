"""The interface that the all-reduce needs from a library. Its methods are in the order of a rank's phases."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from typing import Any, ContextManager, NoReturn

from .._common.channel import send_to_parent
from .._model.traffic import GroupRequest, RankOutcome
from .shared_memory import remove_segments


class UnsupportedError(Exception):
    """The job's software was built without the backend."""


class PeerError(OSError):
    """The rank timed out waiting for another, or lost it."""


def finish(
    outcome: RankOutcome, error: str | None, nccl_warning: str | None = None, waited_for_peer: bool = False
) -> NoReturn:
    """Report the rank's result and exit at once, since a library's own clean-up may wait for lost peers."""
    remove_segments()
    send_to_parent(
        {"outcome": outcome, "error": error, "nccl_warning": nccl_warning, "waited_for_peer": waited_for_peer}
    )
    os._exit(0)


def store_secret(token: str) -> str:
    """Return the secret that a rank needs to join the others. Errors may print it, so it is not the token itself."""
    return hashlib.sha256(f"store {token}".encode()).hexdigest()[:16]


class Rank(ABC):
    def __init__(self, request: GroupRequest, local_rank: int) -> None:
        """Load the library."""
        self.request = request
        self.local_rank = local_rank
        self.number = request.first_rank + local_rank

    @abstractmethod
    def open_gpu(self) -> None:
        """Select the rank's GPU, and check that memory can be allocated on it."""

    @abstractmethod
    def join(self, token: str) -> None:
        """Wait for every rank, so that the short timeouts which follow need not allow for a slow start."""

    @abstractmethod
    def connect(self) -> None:
        """Create the communicator."""

    @abstractmethod
    def sum_integers(self, values: bytearray) -> bytearray:
        """Return the all-reduce of these int32 values, which may be overwritten."""

    @abstractmethod
    def zeros(self, size: int) -> ContextManager[Any]:
        """Allocate `size` bytes of float32 zeros."""

    @abstractmethod
    def time_sums(self, zeros: Any, size: int, times: int) -> float:
        """Return the seconds that it takes to all-reduce the first `size` bytes that many times."""

    @abstractmethod
    def broadcast(self, name: str, value: Any) -> Any:
        """Return rank 0's value, without using the library under test."""

    @abstractmethod
    def leave(self) -> None:
        """Wait until every rank has finished."""
