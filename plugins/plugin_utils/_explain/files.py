"""A job's log files as pieces of bounded size, whatever their compression and encoding."""

from __future__ import annotations

import codecs
import gzip
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from ...module_utils._common.files import open_file
from .._common.errors import SettingsError

PIECE_BYTES = 4 << 20

_MAX_FILES = 100_000
_MAX_BYTES = 16 << 30
# More than any message and its prefix, so that one which is cut between two pieces is whole in the second.
_OVERLAP_BYTES = 2048
_COLOUR = re.compile(rb"\x1b\[[\d;]*[A-Za-z]")
_UNREAD = {
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ": "xz",
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
}


def log_files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    found = (
        os.path.join(directory, name)
        for directory, directories, names in os.walk(path)
        for name in (*directories, *names)
    )
    entries = list(itertools.islice(found, _MAX_FILES + 1))
    if len(entries) > _MAX_FILES:
        raise SettingsError(f"{path} holds more than {_MAX_FILES} files and directories. Name the job's own directory.")
    if not (files := sorted(Path(entry) for entry in entries if os.path.isfile(entry))):
        raise SettingsError(f"{path} holds 0 files that can be read. Name a log, or a directory of logs.")
    return files


def _blocks(path: Path) -> Iterator[bytes]:
    with open_file(path, _MAX_BYTES) as raw:
        start = raw.peek(8)
        for magic, name in _UNREAD.items():
            if start.startswith(magic):
                raise SettingsError(f"{path} is packed with {name}. Unpack it first; only gzip is read as it is.")
        stream = gzip.GzipFile(fileobj=raw) if start.startswith(b"\x1f\x8b") else raw
        wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        # read1() gives what there is of a gzip file that was cut short, before it raises.
        while block := stream.read1(PIECE_BYTES):
            yield decoder.decode(block).encode(errors="replace") if wide else block


def pieces(path: Path, notes: list[str]) -> Iterator[bytes]:
    """Each ends at a line's end where there is one. What could not be read is added to `notes`."""
    held, size = bytearray(), 0
    try:
        for block in _blocks(path):
            held += block
            if (size := size + len(block)) > _MAX_BYTES:
                notes.append(f"{path.name} unpacks to more than 16 GiB, and was read up to that point")
                break
            if len(held) >= PIECE_BYTES:
                end = held.rfind(b"\n", len(held) - PIECE_BYTES // 2) + 1
                yield _plain(held[: end or None])
                del held[: end or -_OVERLAP_BYTES]
    except (EOFError, zlib.error, gzip.BadGzipFile):
        notes.append(f"{path.name} is damaged or cut short, and was read up to that point")
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    yield _plain(held)


def _plain(piece: bytearray) -> bytes:
    """Without colours, and with plain spaces where a web page or a chat gave no-break ones."""
    return (_COLOUR.sub(b"", piece) if b"\x1b" in piece else bytes(piece)).replace(b"\xc2\xa0", b" ")
