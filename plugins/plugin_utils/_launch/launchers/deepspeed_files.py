"""DeepSpeed's hostfile and .deepspeed_env, read as DeepSpeed reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ....module_utils._model.launch import TextFile
from ..._common.text import safe_repr

_HOST = re.compile(r"\w[\w.@:-]*", re.ASCII)
_ENTRY = re.compile(r"(\S+)\s+slots=(\d{1,6})")
_LENIENT_ENTRY = re.compile(
    r"(?P<host>\w[\w.@-]*)(?:[:,;]\s*|\s+slots?\s*[=:]?\s*|\s+)?(?P<slots>\d{1,6})?", re.ASCII | re.IGNORECASE
)


class Hostfile(NamedTuple):
    """A parsed hostfile, with a message for each fault in it."""

    slots: dict[str, int | None]
    """The hosts that its author intended, in order, including those on malformed lines."""
    faults: list[str]


def _encoding_fault(file: TextFile) -> Iterator[str]:
    if file.encoding != "utf-8":
        effect = (
            "it is UTF-16, which DeepSpeed cannot read"
            if file.encoding == "utf-16"
            else "DeepSpeed reads its byte order mark as part of the first line"
        )
        yield f"{file.path}: {effect}."


def read_hostfile(file: TextFile) -> Hostfile:
    slots: dict[str, int | None] = {}
    faults = list(_encoding_fault(file))
    for number, line in enumerate(map(str.strip, file.lines), 1):
        if not line or line.startswith("#"):
            continue
        entry = _ENTRY.match(line)
        if not (entry and _HOST.fullmatch(entry[1])):
            faults.append(f"{file.path}:{number} is not `HOST slots=N`: {safe_repr(line)}.")
            entry = _LENIENT_ENTRY.match(line)
        if entry and entry[1] in slots:
            faults.append(f"{file.path}:{number} lists {entry[1]} a second time.")
        elif entry:
            slots[entry[1]] = int(entry[2]) if entry[2] else None
    return Hostfile(slots, faults if slots else [f"{file.path} lists no hosts."])


def variables_of(file: TextFile) -> dict[str, str]:
    """Return the variables that a .deepspeed_env file sets."""
    pairs = (line.partition("=") for line in file.lines if not line.startswith("#"))
    return {name.split()[-1]: value.strip().strip("\"'") for name, equals, value in pairs if equals and name.strip()}


def environment_faults(file: TextFile) -> list[str]:
    """Return a message for each fault in a .deepspeed_env file."""
    faults = list(_encoding_fault(file))
    for number, line in enumerate(file.lines, 1):
        if "=" not in line:
            what = "a comment" if line == "#" else "not NAME=VALUE" if line else "blank"
            faults.append(f"{file.path}:{number} is {what}, and DeepSpeed raises ValueError on a line without `=`.")
        elif line.startswith("#"):
            faults.append(f"{file.path}:{number} is a comment, which comments out the command that DeepSpeed sends.")
    return faults
