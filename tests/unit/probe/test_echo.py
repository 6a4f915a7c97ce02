"""The TCP loss test's exchange, on loopback."""

import contextlib
import errno
import socket
import threading

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import ProbeError
from ansible_collections.railyard.fabric.plugins.module_utils._probe import echo
from ansible_collections.railyard.fabric.plugins.module_utils._probe.wire import Wire, step


def exchange(serve, full_size=False, timeout_s=30):
    trips_s = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = Wire(socket.create_connection(server.getsockname()), 30)
        with contextlib.closing(client), contextlib.closing(Wire(server.accept()[0], 30)) as peer, step("stream"):
            threading.Thread(target=serve, args=(peer,), daemon=True).start()
            client.connection.settimeout(timeout_s)
            return echo.exchange(client, full_size, 20, trips_s), trips_s


def accept_size(wire):
    size = wire.receive()["size"]
    wire.send()
    return size


@pytest.mark.parametrize("full_size", [False, True])
def test_every_packet_is_echoed_and_counted(full_size):
    counts, trips_s = exchange(echo.serve, full_size)
    assert len(trips_s) == 20
    assert all(count.sent >= 20 and not count.lost for count in counts)


def test_an_echo_may_arrive_in_pieces():
    def serve(wire):
        size = accept_size(wire)
        while wire.reader.read(1) == b"e":
            wire.reader.read(size - 1)
            for _byte in range(size):
                wire.connection.sendall(b"e")
        wire.send(segments=[0, 0, 0])

    assert len(exchange(serve)[1]) == 20


def test_an_echo_that_never_comes_is_a_timeout():
    with pytest.raises(ProbeError) as error:
        exchange(accept_size, timeout_s=0.5)
    assert error.value.failure.status == errno.ETIMEDOUT


def test_a_peer_that_closes_ends_the_exchange():
    with pytest.raises(ProbeError, match="closed the connection"):
        exchange(lambda wire: (accept_size(wire), wire.connection.shutdown(socket.SHUT_WR)))
