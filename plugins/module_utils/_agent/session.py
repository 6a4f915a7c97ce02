"""The supervisor in the foreground of an ssh session or a Slurm step. It ends when its input does.

Each line of input is a packed request. All tasks of a step get the same input, which `step_input.py` reads.
"""

from __future__ import annotations

import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any

from .._common.channel import send_to_parent
from .._common.commands import restrict_path_to_root_owned
from .._common.packing import unpack
from .._observe.connection import ssh_addresses
from .._observe.slurm import step_addresses
from .contexts.srun import Srun
from .contexts.step import Step
from .step_input import step_requests
from .supervisor import WATCH_INTERVAL_S, Supervisor


def _read_requests(in_step: bool, requests: queue.SimpleQueue[Any]) -> None:
    try:
        for request in step_requests() if in_step else (unpack(line.decode()) for line in sys.stdin.buffer):
            requests.put(request)
    finally:
        # A signal, since the main thread may be in the middle of a request.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _respond(supervisor: Supervisor, request: dict[str, Any], poll_s: float) -> bool:
    """Send the response, and until then a sign of life every `poll_s`. Return whether more requests may follow."""
    done = threading.Event()

    def keep_alive() -> None:
        while not done.wait(poll_s):
            send_to_parent({"pending": True})

    (heartbeat := threading.Thread(target=keep_alive, daemon=True)).start()
    response = supervisor.respond(request)
    if last := request["last"] or "problem" in response:
        supervisor.stop_all()
    done.set()
    heartbeat.join()
    send_to_parent(response)
    return not last


def _serve(supervisor: Supervisor, requests: queue.SimpleQueue[Any], lease_s: float, poll_s: float) -> None:
    """Answer requests. The lease matters only if the network to the controller fails, so that no input ends."""
    expiry = time.monotonic() + lease_s
    while (left_s := expiry - time.monotonic()) > 0:
        try:
            request = requests.get(timeout=min(left_s, WATCH_INTERVAL_S))
        except queue.Empty:
            supervisor.watch()
            continue
        if not _respond(supervisor, request, poll_s):
            return
        expiry = time.monotonic() + request["lease_s"]


def main(arguments: dict[str, Any], sources: dict[str, str]) -> None:
    in_step = arguments["kind"] == "srun"
    # Elsewhere, SSH_CONNECTION is that of the user's own login on the controller.
    ssh = ssh_addresses() if arguments["kind"] == "ssh" else step_addresses() if in_step else None
    supervisor = Supervisor(sources, ssh, Step if in_step else Srun)
    restrict_path_to_root_owned()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, supervisor.exit)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(in_step, requests), daemon=True).start()
    try:
        _serve(supervisor, requests, arguments["lease_s"], arguments["poll_s"])
    except Exception:
        traceback.print_exc()
    finally:
        supervisor.exit()
