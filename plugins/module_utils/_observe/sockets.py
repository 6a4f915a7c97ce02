"""TCP sockets, from /proc."""

from __future__ import annotations

import ipaddress
import re
import struct
from typing import NamedTuple

from .._common.children import open_files
from .._common.commands import read
from .._model.launch import Socket, SocketState

_STATES: dict[str, SocketState] = {"01": "connected", "02": "dialling", "0A": "listening"}
_ENDPOINT = r"((?:[0-9A-F]{8}|[0-9A-F]{32}):[0-9A-F]{4})"
_ROW = re.compile(
    rf"^ *\d+: {_ENDPOINT} {_ENDPOINT} (\w\w) \S+ \S+ \S+ +(\d{{1,10}}) +\S+ (\d{{1,20}}) ", re.MULTILINE | re.ASCII
)


class Entry(NamedTuple):
    socket: Socket
    uid: int
    inode: int


def _parse_endpoint(text: str) -> tuple[str, int]:
    digits, port = text.split(":")
    packed = b"".join(struct.pack("I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    address = ipaddress.ip_address(packed)
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)


def parse_sockets(table: str) -> list[Entry]:
    return [
        Entry(Socket(_STATES[state], *_parse_endpoint(local), *_parse_endpoint(remote)), int(uid), int(inode))
        for local, remote, state, uid, inode in _ROW.findall(table)
        if state in _STATES
    ]


def read_sockets(pid: int | str = "self") -> list[Entry]:
    """Return the TCP sockets of all users in the network namespace of that process."""
    return [entry for table in ("tcp", "tcp6") for entry in parse_sockets(read(f"/proc/{pid}/net/{table}"))]


def socket_inodes(pid: int) -> set[int]:
    return {int(target[8:-1]) for target in open_files(pid) if target.startswith("socket:[")}
