"""A listener and the tunnel for perftest, on loopback."""

import contextlib
import functools
import socket
import sys
import threading

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import ProbeError
from ansible_collections.railyard.fabric.plugins.module_utils._probe import listeners, tcp, torch_rank, tunnel
from ansible_collections.railyard.fabric.plugins.module_utils._probe.wire import Wire, connect

from tests.support.stranger import NONSENSE

LOOPBACK = "127.0.0.1"
SERVER = "import socket, sys; c = socket.create_server(('127.0.0.1', int(sys.argv[1]))).accept()[0]; "
CLIENT = "import socket, sys; c = socket.create_connection(('127.0.0.1', int(sys.argv[1]))); "


def check(port, token="token"):
    with contextlib.closing(
        connect(LOOPBACK, port, source=None, peer="a", token=token, service="tcp", timeout_s=30)
    ) as wire:
        tcp.check(wire)


@pytest.fixture
def port():
    return listeners.Listeners("a", "token", [LOOPBACK], []).tcp_ports[LOOPBACK]


@pytest.mark.parametrize("token", ["other", "", "tökén", None, ["token"]])
def test_a_wrong_token_is_rejected(port, token):
    with pytest.raises(ProbeError, match="closed the connection"):
        check(port, token)
    check(port)


@pytest.mark.parametrize("payload", [*NONSENSE[1:], b"5\n", b"{}\n"], ids=lambda payload: repr(payload[:8]))
def test_an_invalid_handshake_closes_the_connection(port, payload):
    with socket.create_connection((LOOPBACK, port), 30) as client, contextlib.suppress(ConnectionError):
        client.sendall(payload)
        assert client.recv(1) == b""
    check(port)


def test_idle_clients_get_no_thread_and_the_oldest_is_dropped(port):
    threads = threading.active_count()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection((LOOPBACK, port), 30)) for _ in range(520)]
        assert clients[0].recv(1) == b""
        assert threading.active_count() <= threads
        check(port)


def through_the_tunnel(server, client, timeout_s=30):
    def python(code):
        return lambda port: [sys.executable, "-c", code, str(port)]

    with socket.create_server((LOOPBACK, 0)) as listener:
        near, far = Wire(socket.create_connection(listener.getsockname()), 30), Wire(listener.accept()[0], 30)
    serving = threading.Thread(target=tunnel.run_server, args=(far, python(server), 30))
    serving.start()
    output = tunnel.run_client(near, python(client), timeout_s)
    serving.join()
    near.send(next="step")
    assert far.receive() == {"next": "step"}
    return output


def test_the_tunnel_relays_in_both_directions():
    server = SERVER + "c.sendall(c.recv(5000, socket.MSG_WAITALL)[::-1])"
    client = CLIENT + "s = bytes(range(250)) * 20; c.sendall(s); print(c.recv(5000, socket.MSG_WAITALL) == s[::-1])"
    assert through_the_tunnel(server, client) == (True, "True", False)


@pytest.mark.parametrize(
    ("server", "client", "output"),
    [
        ("raise SystemExit", CLIENT + "c.recv(1) or sys.exit('hung up')", "hung up"),
        (SERVER + "c.recv(1)", "exit('no')", "no"),
    ],
)
def test_a_tool_that_fails_frees_the_wire(server, client, output):
    assert through_the_tunnel(server, client) == (False, output, False)


def test_a_client_that_hangs_has_timed_out():
    assert through_the_tunnel(SERVER + "c.recv(1)", CLIENT + "c.recv(1); sys.exit(1)", 1).timed_out


@pytest.mark.parametrize(
    ("refusal", "refused", "given"),
    [
        (TypeError, 0, ["master_listen_fd"]),
        (NotImplementedError("The libuv backend takes no fd"), 1, ["master_listen_fd", "use_libuv"]),
        (RuntimeError("use_libuv was requested"), 1, ["master_listen_fd", "use_libuv"]),
        (TypeError, 1, []),
    ],
    ids=["today's torch", "the first with libuv", "without libuv", "before 2.1"],
)
def test_the_store_gets_a_bound_socket_if_it_takes_one(refusal, refused, given):
    """The store is a fake, since the lab has none of the first torch releases with libuv."""
    calls = []

    def open_store(**options):
        calls.append(options)
        if len(calls) <= refused:
            raise refusal
        return options

    options = torch_rank._host_store(functools.partial(torch_rank._open_store, open_store), LOOPBACK, 0)
    assert list(options) == given
    if given:
        with socket.socket(fileno=options["master_listen_fd"]) as server:
            assert server.getsockname()[0] == LOOPBACK
