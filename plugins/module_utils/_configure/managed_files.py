"""Edit files on a node: compare first, replace atomically, and undo if a later step fails."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import tempfile
from typing import Any, Iterator, NamedTuple

from .._common.redaction import redact

_DRAFT = ".railyard-draft-"


def header(role: str) -> str:
    """Return the first line of a file that a role owns entirely. Removal recognises the file by it."""
    return f"# railyard {role}, format 1. Changes are overwritten.\n"


class Edit(NamedTuple):
    """A file's current and wanted text."""

    path: str
    old: str | None
    new: str | None
    """None if the file is to be removed. `old` is None if it does not exist."""
    mode: int = 0o644
    show_diff: bool = True
    """Whether its text belongs in a diff."""

    @property
    def diff(self) -> dict[str, str]:
        before, after = (_bytes(text or "").decode(errors="replace") for text in (self.old, self.new))
        return {"before_header": self.path, "after_header": self.path, "before": before, "after": after}

    @property
    def redacted_diff(self) -> dict[str, str]:
        return {part: redact(text) for part, text in self.diff.items()}

    def apply(self, module: Any) -> None:
        if read_text(self.path) not in (self.old, self.new):
            raise OSError(errno.EAGAIN, "another program has just changed it; run this again", self.path)
        _write(module, self.path, self.new, self.mode)

    def undo(self, module: Any) -> None:
        # On a full disk the edit was never made, and the old text could not be written again.
        if read_text(self.path) != self.old:
            _write(module, self.path, self.old, self.mode)


def read_text(path: str) -> str | None:
    """Return the file's exact text, or None if it does not exist."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return None


def edits_for(wanted: dict[str, str | None], mode: int = 0o644, show_diff: bool = True) -> list[Edit]:
    """Return an edit for each file that is not as wanted. `mode` applies to new files."""
    edits = (Edit(path, read_text(path), text, mode, show_diff) for path, text in wanted.items())
    return [edit for edit in edits if edit.old != edit.new]


def find_unsafe_path(path: str, trusted: str = "/") -> str | None:
    """Return the first file or directory between `trusted` and `path` that a user other than root can change."""
    if path in (trusted, "/"):
        return None
    directory = os.path.dirname(path)
    if above := find_unsafe_path(directory, trusted):
        return above
    if not os.path.exists(path):
        return None
    if os.path.islink(path):
        target = os.path.normpath(os.path.join(os.path.realpath(directory), os.readlink(path)))
        return find_unsafe_path(target, trusted)
    found = os.stat(path)
    is_writable = found.st_uid not in (0, os.geteuid()) or found.st_mode & (0o022 if found.st_gid else 0o002)
    return path if is_writable else None


def refuse_unsafe_symlink(path: str) -> None:
    """Fail if another user can redirect the symlink, and so make root write to any file."""
    if os.path.islink(path) and (unsafe := find_unsafe_path(path)):
        raise OSError(errno.EPERM, f"it is a symlink, and users other than root can change {unsafe}", path)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _write(module: Any, path: str, text: str | None, mode: int) -> None:
    if text is not None:
        refuse_unsafe_symlink(path)
    target = path if text is None else os.path.realpath(path)
    # A module that was killed may have left its temporary file.
    drafts = glob.glob(f"{glob.escape(os.path.dirname(target))}/{_DRAFT}*")
    try:
        for unwanted in [*drafts, target] if text is None else drafts:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(unwanted)
        if text is not None and _is_mount_point(target):
            _overwrite(target, _bytes(text))
        elif text is not None:
            _replace(module, target, _bytes(text), mode)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _is_mount_point(path: str) -> bool:
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(line.split()[4] == path for line in mounts)


def _overwrite(path: str, content: bytes) -> None:
    """Overwrite a bind mount, which a rename cannot replace.

    Between the steps it holds the old or the new text, followed by empty lines.
    """
    size = os.path.getsize(path)
    try:
        with open(path, "ab") as file:
            file.write(b"\n" * (len(content) - size))
    except OSError:
        os.truncate(path, size)
        raise
    with open(path, "r+b") as file:
        file.write(content.ljust(size, b"\n"))
        file.truncate(len(content))


@contextlib.contextmanager
def standard_umask() -> Iterator[None]:
    """Create files and directories that everyone can read, whatever root's umask is."""
    previous = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous)


def _replace(module: Any, path: str, content: bytes, mode: int) -> None:
    with standard_umask():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), prefix=_DRAFT, delete=False) as draft:
            module.add_cleanup_file(draft.name)
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        if not os.path.exists(path):
            os.chmod(draft.name, mode)
        # Ansible keeps the owner, mode and SELinux label of a file that exists, and gives a new one the umask's.
        os.umask(0o777 & ~mode)
        module.atomic_move(draft.name, path)
