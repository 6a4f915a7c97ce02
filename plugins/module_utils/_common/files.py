"""Open user-supplied paths safely. A pipe could block its reader forever, and a device may be endless."""

from __future__ import annotations

import codecs
import errno
import io
import os
import stat

_KINDS = {stat.S_IFDIR: "a directory", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_ENCODINGS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def open_descriptor(path: str | os.PathLike[str], max_bytes: int | None = None) -> int:
    """Open a regular file for reading, or raise an OSError whose `strerror` gives the reason."""
    if "\0" in os.fspath(path):
        raise OSError(errno.EINVAL, "Its name has a null character")
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        kind = _KINDS.get(stat.S_IFMT(found.st_mode), "a device")
        raise OSError(errno.EINVAL, f"It is {kind}, not a file", os.fspath(path))
    if max_bytes and found.st_size > max_bytes:
        limit = f"{max_bytes >> 30} GiB" if max_bytes >> 30 else f"{max_bytes >> 20} MiB"
        raise OSError(errno.EFBIG, f"It is larger than {limit}", os.fspath(path))
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def open_file(path: str | os.PathLike[str], max_bytes: int) -> io.BufferedReader:
    return open(open_descriptor(path, max_bytes), "rb")


def read_file(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    with open_file(path, max_bytes) as file:
        # Files under /proc have no size. Reading `max_bytes` would allocate that much memory.
        return file.read(os.fstat(file.fileno()).st_size or min(max_bytes, 1 << 20))


def encoding_of(content: bytes) -> str:
    """Return the encoding that the byte order mark indicates, or utf-8 if there is none."""
    return next((name for mark, name in _ENCODINGS.items() if content.startswith(mark)), "utf-8")


def decoded(content: bytes) -> str:
    return content.decode(encoding_of(content), errors="replace")
