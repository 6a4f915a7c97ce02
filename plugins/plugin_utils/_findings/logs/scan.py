"""Find the known messages in a log, with the host that wrote each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ....module_utils._common.redaction import redact
from .message import Kind, Message
from .messages import MESSAGES

_PATTERNS = {message: re.compile(message.pattern.encode()) for message in MESSAGES}
_NUMERALS = b"0123456789abcdef"
_OUTLINES = {message: message.key.encode().translate(None, _NUMERALS) for message in MESSAGES}
_NCCL_PREFIX = re.compile(rb"([A-Za-z0-9][\w.-]{0,62}):\d+:\d+ \[\d+\] ")
# pdsh puts the host in front. srun's rank and a Python exception's name look alike, and are not hosts.
_PDSH_PREFIX = re.compile(
    rb"(?!\w*(?:Error|Exception|Warning|error|warning)\b)([a-z][a-z.-]*\d[a-z\d.-]*|\d+(?:\.\d+){3}): "
)
_BEFORE, _AFTER = 300, 200
# A flood is sampled: after this many lines of one message in a piece, the rest are not told apart.
_MOST_PER_PIECE = 100
_MOST_HOSTS = 4096


@dataclass
class Sighting:
    """Where one message stands."""

    quote: str
    """Its first line."""
    place: str
    writers: dict[str, bool] = field(default_factory=dict)
    """Hosts, for which the value is true, or files where a line does not name its host."""


def _line(piece: bytes, match: re.Match[bytes]) -> tuple[str | None, str]:
    """The host and the text. Line breaks may be lost, so NCCL's prefix starts a line too."""
    reach = max(match.start() - _BEFORE, 0)
    start = max(piece.rfind(b"\n", reach, match.start()), piece.rfind(b"\r", reach, match.start()), reach - 1) + 1
    host = _PDSH_PREFIX.match(piece, start)
    if prefixes := list(_NCCL_PREFIX.finditer(piece, start, match.start())):
        host, start = prefixes[-1], prefixes[-1].start()
    elif start == reach > 0:
        # What is left of a word that was cut may be a secret without its name.
        start = piece.find(b" ", start, match.start()) + 1 or match.start()
    rest = re.split(rb"[\r\n]", piece[match.end() : match.end() + _AFTER])[0]
    text = piece[start : match.end()] + _NCCL_PREFIX.split(rest)[0]
    return host and host[1].decode(), text.decode(errors="replace").strip().lstrip("\ufeff")


def _matches(piece: bytes, message: Message) -> Iterator[re.Match[bytes]]:
    key, pattern, found = message.key.encode(), _PATTERNS[message], 0
    at = piece.find(key)
    for _try in range(_MOST_PER_PIECE):
        if at < 0:
            return
        if match := pattern.search(piece, max(at - _BEFORE, found), at + len(key) + _AFTER):
            found = match.end()
            yield match
        at = piece.find(key, max(at + len(key), found))
    # Lines that only share the key must not hide one that matches.
    if at >= 0 and not found and (match := pattern.search(piece, max(at - _BEFORE, 0))):
        yield match


def _possible(piece: bytes) -> Iterator[Message]:
    """Without their numbers most of a log's lines are alike, which leaves little in which to look for each key."""
    outline = b"\n".join(set(piece.translate(None, _NUMERALS).split(b"\n")))
    return (message for message, key in _OUTLINES.items() if key in outline)


class Scan:
    def __init__(self) -> None:
        self.sightings: dict[Message, Sighting] = {}

    def read(self, name: str, pieces: Iterator[bytes]) -> None:
        lines_before, with_host = 0, set()
        for piece in pieces:
            for message in _possible(piece):
                for match in _matches(piece, message):
                    host, text = _line(piece, match)
                    if message not in self.sightings:
                        number = lines_before + piece.count(b"\n", 0, match.start()) + 1
                        self.sightings[message] = Sighting(redact(text), f"{name}:{number}")
                    if len(writers := self.sightings[message].writers) < _MOST_HOSTS:
                        writers[host or name] = host is not None
                    if host not in (None, name):
                        with_host.add(message)
            lines_before += piece.count(b"\n")
        # Programs repeat NCCL's last error or its result without the host, and that is no further writer.
        for message, sighting in self.sightings.items():
            if message in with_host or (with_host and message.kind is Kind.ECHO):
                sighting.writers.pop(name, None)
