"""Answer the `railyard` command for thousands of synthetic nodes, from one process and with no delay.

A stand-in for ssh, first on PATH, connects each session to this process over a Unix socket. Nothing is sent anywhere
else, and the probe program that the command sends is read but not run.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import re
import shlex
from collections.abc import AsyncIterator, Collection, Mapping
from pathlib import Path
from typing import Any

from ansible_collections.railyard.fabric.plugins.module_utils._common.channel import send_to_parent
from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode
from ansible_collections.railyard.fabric.plugins.module_utils._common.control import MAX_MESSAGE_BYTES
from ansible_collections.railyard.fabric.plugins.module_utils._common.packing import unpack
from ansible_collections.railyard.fabric.plugins.module_utils._model import traffic
from ansible_collections.railyard.fabric.plugins.module_utils._model.operation import (
    OBSERVE,
    STOP,
    Operation,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import NodeRecord
from ansible_collections.railyard.fabric.plugins.plugin_utils._rounds import Request

from tests.support import synthetic

# The relay's end of the socket is named after its node, which tells the other end whom to answer for.
_SSH = """#!/bin/sh
while [ "$1" != -- ]; do [ "$1" = -G ] && exit; shift; done
cd {directory} && rm -f "sessions/$2" && exec socat -b 65536 -t 0 - "UNIX-CONNECT:socket,bind=sessions/$2"
"""
_REQUEST = re.compile(rb"([\w+/=]+)\n")
_MODELS: dict[str, type] = {
    "paths": traffic.PathRequest,
    "losses": traffic.LossRequest,
    "flows": traffic.FlowRequest,
    "groups": traffic.GroupRequest,
}


class _Node:
    def __init__(self, record: NodeRecord) -> None:
        self._record, self._started = record, None

    def reply(self, request: dict[str, Any]) -> Any:
        operation, arguments = decode(Operation, request["operation"]), request["arguments"]
        assert self._record.snapshot
        if operation == OBSERVE:
            return self._record.snapshot
        if operation == STOP:
            return self._record.snapshot.host.counters
        if operation.mode == "collect":
            return self._started
        if operation.mode == "start":
            tests: dict[str, list[Any]] = {
                key: [decode(model, item) for item in arguments.get(key, ())] for key, model in _MODELS.items()
            }
            self._started = synthetic.healthy_results(self._record, operation.name, tests)
        return synthetic.healthy_reply(Request(operation, arguments))


def _lines(message: Any) -> bytes:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        send_to_parent(message)
    return printed.getvalue().encode()


@contextlib.asynccontextmanager
async def serving(directory: Path, records: Mapping[str, NodeRecord], silent: Collection[str]) -> AsyncIterator[None]:
    """Write the stand-in as `ssh` in the directory, and answer its sessions. The login of a `silent` node hangs."""

    async def session(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            if (name := Path(writer.get_extra_info("peername")).name) in silent:
                await reader.read()
                return
            node = _Node(records[name])
            writer.write(_lines({}))
            async for line in reader:
                if packed := _REQUEST.fullmatch(line):
                    request = unpack(packed[1].decode())
                    writer.write(_lines({"reply": node.reply(request)}))
                    if request["last"]:
                        return

    (directory / "sessions").mkdir()
    (directory / "ssh").write_text(_SSH.format(directory=shlex.quote(str(directory))))
    (directory / "ssh").chmod(0o755)
    async with await asyncio.start_unix_server(session, directory / "socket", limit=MAX_MESSAGE_BYTES, backlog=4096):
        yield
