"""The parts of an all-reduce rank that need no library: its values, its rendezvous and its shared memory."""

import mmap
import socket
import tempfile
from array import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import GroupRequest
from ansible_collections.railyard.fabric.plugins.module_utils._probe.rank import PeerError
from ansible_collections.railyard.fabric.plugins.module_utils._probe.rendezvous import Rendezvous
from ansible_collections.railyard.fabric.plugins.module_utils._probe.shared_memory import remove_segments
from ansible_collections.railyard.fabric.plugins.module_utils._probe.values import contribution, find_wrong_values
from ansible_collections.railyard.fabric.plugins.module_utils._probe.wire import hold_port

from lab.host import wait_until

SECRET = "0123456789abcdef"


def summed(count, ranks):
    return array("i", map(sum, zip(*(array("i", contribution(count, rank)) for rank in ranks), strict=True)))


@pytest.mark.parametrize("count", [1, 251, 1000])
def test_only_the_sum_of_every_rank_is_right(count):
    assert find_wrong_values(bytearray(summed(count, [0, 1, 2])), 3) is None
    assert find_wrong_values(bytearray(summed(count, [0, 1, 1])), 3).startswith(f"{count} of {count} values are wrong")


def test_a_block_in_the_wrong_place_is_found():
    values = summed(1024, [0, 1])
    values[256:512] = values[:256]
    assert find_wrong_values(bytearray(values), 2) == "256 of 1024 values are wrong: element 256 is 3, not 13"


@pytest.fixture
def group():
    with hold_port() as held:
        yield lambda join_s=30: GroupRequest("nccl", "", "127.0.0.1", held.getsockname()[1], 0, 1, 3, join_s, 30)


def test_ranks_join_despite_unauthenticated_clients(group):
    def take_part(rank):
        rendezvous = Rendezvous(group(), rank, SECRET)
        value = rendezvous.broadcast(f"from {rank}")
        rendezvous.barrier()
        return value

    address = "127.0.0.1", group().master_port
    with ThreadPoolExecutor(3) as pool, socket.socket() as silent:
        first = pool.submit(take_part, 0)
        wait_until(lambda: silent.connect_ex(address) == 0, 30, lambda: "Rank 0 does not listen.")
        with pytest.raises(PeerError, match="closed by rank 0"):
            Rendezvous(group(), 1, "f" * 16)
        assert [*pool.map(take_part, (1, 2)), first.result()] == ["from 0"] * 3


@pytest.mark.parametrize(("rank", "message"), [(0, "waiting for 2 of 3 ranks, first 1"), (1, "reach rank 0 at")])
def test_a_rank_that_is_alone_says_who_is_missing(group, rank, message):
    with pytest.raises(PeerError, match=message):
        Rendezvous(group(0.3), rank, SECRET)


def test_only_the_ranks_own_shared_memory_is_removed():
    def segment():
        return tempfile.NamedTemporaryFile(prefix="nccl-", dir="/dev/shm", delete=False)

    with segment() as own, segment() as another_jobs:
        own.truncate(1)
        with mmap.mmap(own.fileno(), 1):
            remove_segments()
    left = [Path(own.name).exists(), Path(another_jobs.name).exists()]
    Path(another_jobs.name).unlink(missing_ok=True)
    assert left == [False, True]
