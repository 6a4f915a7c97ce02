"""Open what a user names as a file. A pipe could keep its reader waiting for ever, and a device may have no end."""

from __future__ import annotations

import codecs
import errno
import io
import os
import stat

_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_ENCODINGS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def open_descriptor(path: str | os.PathLike[str], most_bytes: int | None = None) -> int:
    """Raises OSError, whose `strerror` says why."""
    if "\0" in os.fspath(path):
        raise OSError(errno.EINVAL, "Its name has a null character")
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        kind = _KINDS.get(stat.S_IFMT(found.st_mode), "a device")
        raise OSError(errno.EINVAL, f"It is {kind}, not a file", os.fspath(path))
    if most_bytes and found.st_size > most_bytes:
        limit = f"{most_bytes >> 30} GiB" if most_bytes >> 30 else f"{most_bytes >> 20} MiB"
        raise OSError(errno.EFBIG, f"It is larger than {limit}", os.fspath(path))
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_file(path: str | os.PathLike[str], most_bytes: int) -> io.BufferedReader:
    return open(open_descriptor(path, most_bytes), "rb")


def read_file(path: str | os.PathLike[str], most_bytes: int) -> bytes:
    with open_file(path, most_bytes) as file:
        # Files under /proc have no size. Asking for all that is allowed would reserve that much memory.
        return file.read(os.fstat(file.fileno()).st_size or min(most_bytes, 1 << 20))


def encoding_of(content: bytes) -> str:
    return next((name for mark, name in _ENCODINGS.items() if content.startswith(mark)), "utf-8")


def decoded(content: bytes) -> str:
    return content.decode(encoding_of(content), errors="replace")
