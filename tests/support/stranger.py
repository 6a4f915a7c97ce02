"""A program for a lab node. It calls each new TCP port of that node, as a scanner would, and logs the addresses."""

import contextlib
import random
import resource
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

NONSENSE = (b"", b"GET / HTTP/1.0\r\n\r\n", b'{"token": "guess", "service": "tcp"}\n', b"[" * 5000, b"\xff" * 70000)


def listening():
    for row in subprocess.run(["ss", "-Hltn"], capture_output=True, text=True).stdout.splitlines():
        address, _colon, port = row.split()[3].rpartition(":")
        yield address, int(port)


def call(address, port, words):
    with contextlib.suppress(OSError):
        connection = socket.create_connection((address, port), 1)
        connection.sendall(words)
        if words and random.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return connection.close()
        return connection


def main(seconds, silent):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    known, held, end = set(listening()), [], time.monotonic() + seconds
    while time.monotonic() < end:
        for address, port in set(listening()) - known:
            known.add((address, port))
            print(address, flush=True)
            if address != "127.0.0.1":
                target = "127.0.0.1" if address in ("0.0.0.0", "*", "[::]") else address
                held += [call(target, port, words) for words in (*NONSENSE, *[b""] * silent)]
        time.sleep(0.05)


def set_on(cluster, node, silent):
    """`silent` is how many connections to each port it holds open without a word."""
    start = f"setsid -f python3 /run/stranger.py 600 {silent} < /dev/null > /run/stranger.log 2>&1"
    cluster.sh(node, f"cat > /run/stranger.py; {start}", stdin=Path(__file__).read_text())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
