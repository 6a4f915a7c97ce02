"""Read a job's log files in chunks of bounded size, whatever their compression and encoding."""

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

CHUNK_BYTES = 4 << 20

_MAX_FILES = 100_000
_MAX_BYTES = 16 << 30
# Longer than any message with its prefix, so that a message split between two chunks is complete in the second.
_OVERLAP_BYTES = 2048
_COLOUR = re.compile(rb"\x1b\[[\d;]*[A-Za-z]")
_UNSUPPORTED = {
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ": "xz",
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
}


def log_files(path: Path) -> list[Path]:
    """Return the path itself, or all files under it if it is a directory."""
    if not os.path.isdir(path):
        return [path]
    found = (
        os.path.join(directory, name)
        for directory, directories, names in os.walk(path)
        for name in (*directories, *names)
    )
    entries = list(itertools.islice(found, _MAX_FILES + 1))
    if len(entries) > _MAX_FILES:
        raise SettingsError(f"{path} has more than {_MAX_FILES} files and directories. Give the job's own directory.")
    if not (files := sorted(Path(entry) for entry in entries if os.path.isfile(entry))):
        raise SettingsError(f"{path} contains no readable files. Give a log file or a directory of logs.")
    return files


def _blocks(path: Path) -> Iterator[bytes]:
    with open_file(path, _MAX_BYTES) as raw:
        start = raw.peek(8)
        for magic, name in _UNSUPPORTED.items():
            if start.startswith(magic):
                raise SettingsError(f"{path} is compressed with {name}. Decompress it first; only gzip is supported.")
        # A program or a core dump holds the text of every error that its libraries can print.
        if start.startswith(b"\x7fELF"):
            raise SettingsError(f"{path} is a program or a core dump. Give the job's output.")
        stream = gzip.GzipFile(fileobj=raw) if start.startswith(b"\x1f\x8b") else raw
        is_utf16 = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        # read1() returns the intact part of a truncated gzip file before it raises.
        while block := stream.read1(CHUNK_BYTES):
            yield decoder.decode(block).encode(errors="replace") if is_utf16 else block


def read_chunks(path: Path, notes: list[str]) -> Iterator[bytes]:
    """Yield the file in chunks that end at a line break where possible.

    A note about any part that could not be read is appended to `notes`.
    """
    buffer, size = bytearray(), 0
    try:
        for block in _blocks(path):
            buffer += block
            if (size := size + len(block)) > _MAX_BYTES:
                notes.append(f"{path.name} expands to more than 16 GiB; only the first 16 GiB were read")
                break
            if len(buffer) >= CHUNK_BYTES:
                end = buffer.rfind(b"\n", len(buffer) - CHUNK_BYTES // 2) + 1
                yield _plain(buffer[: end or None])
                del buffer[: end or -_OVERLAP_BYTES]
    except (EOFError, zlib.error, gzip.BadGzipFile):
        notes.append(f"{path.name} is corrupt or truncated, and was read only up to the damage")
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    yield _plain(buffer)


def text_chunks(text: str) -> Iterator[bytes]:
    """Yield a log that is in memory as `read_chunks` would."""
    content, start = text.encode(), 0
    while start < len(content):
        end = content.find(b"\n", start + CHUNK_BYTES) + 1 or len(content)
        yield _plain(bytearray(content[start:end]))
        start = end


def _plain(chunk: bytearray) -> bytes:
    """Strip colour codes and white space at line ends, and replace the no-break spaces of web pages and chat tools."""
    text = (_COLOUR.sub(b"", chunk) if b"\x1b" in chunk else bytes(chunk)).replace(b"\xc2\xa0", b" ")
    return b"\n".join(map(bytes.rstrip, text.split(b"\n")))
