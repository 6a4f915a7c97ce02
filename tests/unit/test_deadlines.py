"""The controller's deadline on an exchange, and the polling that keeps a slow node within it."""

import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._common import control
from ansible_collections.railyard.fabric.plugins.module_utils._model.operation import READ_FIREWALL
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Firewall
from ansible_collections.railyard.fabric.plugins.plugin_utils import _rounds
from ansible_collections.railyard.fabric.plugins.plugin_utils._ansible.deadline import DeadlineExceeded, deadline
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.bundle import client_program
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.client import NodeClient
from ansible_collections.railyard.fabric.plugins.plugin_utils._engine.store import Store

from tests.support.synthetic import change, node

LOAD = 'import json, sys; m = json.load(sys.stdin); exec(m["sources"]["_common.loader"]); load(m)'


def test_the_deadline_ends_the_call_and_its_client_but_no_daemon():
    before = signal.getsignal(signal.SIGUSR2)
    sleep = ["sleep", "60"]
    with subprocess.Popen(sleep, start_new_session=True) as daemon, subprocess.Popen(sleep) as client:
        with pytest.raises(DeadlineExceeded), deadline(0.1):
            time.sleep(60)
        assert (client.wait(5), daemon.poll()) == (-signal.SIGKILL, None)
        daemon.kill()
    assert signal.getsignal(signal.SIGUSR2) == before


class LocalTransport:
    """Runs the node's real client on this machine, with polls a hundred times as often."""

    def __init__(self):
        self.messages = 0

    def send(self, _host, message, timeout_s):
        self.messages += 1
        message = client_program(message)
        sources = message["sources"]
        sources["_agent.client"] += "\nPOLL_S = 0.1\n_RELAY_LEASE_S = 5\n"
        argv = [sys.executable, "-I", "-c", LOAD]
        output = subprocess.check_output(argv, input=json.dumps(message), text=True, timeout=timeout_s)
        return json.loads(json.loads(output)["response"])


def exchange(respond):
    """Return the record after a request to a synthetic supervisor, which calls `respond` after three polls."""
    name, transport = f"test-{os.getpid()}-{secrets.token_hex(4)}", LocalTransport()
    request = _rounds.Request(READ_FIREWALL, save=_rounds.save_as("firewall", Firewall))

    def serve():
        with server.accept()[0] as connection:
            control.receive(connection)
            while transport.messages < 4:
                time.sleep(0.01)
            respond(connection)

    with control.listen(name) as server:
        threading.Thread(target=serve, daemon=True).start()
        client = NodeClient(transport, Store(), hosts=1, forks=1)
        record = client.execute(change(node(1), "agent", name), request)
    assert not control.listening(f"relay-{name}")
    return record


def test_a_slow_response_arrives_whole_and_leaves_no_relay():
    record = exchange(lambda connection: control.send(connection, {"reply": {"objects": [], "error": "x" * 10**6}}))
    assert (record.problem, len(record.firewall.error)) == (None, 10**6)


def test_a_supervisor_that_dies_between_polls_is_reported():
    assert "the probe's supervisor does not respond" in exchange(lambda _connection: None).problem.message
