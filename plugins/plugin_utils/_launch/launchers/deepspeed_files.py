"""DeepSpeed's hostfile and .deepspeed_env, read as DeepSpeed reads them, and the commands that correct them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ....module_utils._model.launch import TextFile
from ..._common.command import Command, chained, command, operands, piped, redirected
from ..._common.text import safe_repr
from ..words import quoted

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
    if file.encoding == "utf-16":
        yield f"{file.path}: it is UTF-16, which DeepSpeed cannot read."
    elif file.encoding != "utf-8":
        yield f"{file.path}: DeepSpeed reads its byte order mark as part of the first line."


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


def write_hostfile(path: str, slots: Mapping[str, int]) -> Command:
    """Return a command that writes a hostfile with these hosts and slots."""
    return redirected(path, command("printf", r"%s\n", *(f"{host} slots={count}" for host, count in slots.items())))


def clean_environment_file(file: TextFile) -> Command:
    """Return a command that converts .deepspeed_env to plain UTF-8 NAME=VALUE lines, and keeps a backup beside it."""
    backup = f"{file.path}.old"
    encoding = "UTF-16" if file.encoding == "utf-16" else "UTF-8"
    decode = command("iconv", "-f", encoding, "-t", "UTF-8", *operands(backup))
    edit = command("LC_ALL=C", "sed", "-E", r"1s/^\xef\xbb\xbf//; /^\s*#/d; /=/!d")
    copy = command("cp", "--backup=numbered", *operands(file.path, backup))
    return chained(copy, redirected(file.path, piped(decode, edit)))


def set_in_environment_file(path: str, name: str, value: str | None) -> Command:
    """Return a command that sets a variable in .deepspeed_env, or removes it if the value is None.

    `name` must be letters and digits. The file must end in exactly one newline, since DeepSpeed fails on a blank line.
    """
    delete = command("sed", "-i", "-e", rf"/^\(export \)\?{name}=/d", "-e", "$a\\", *operands(path))
    remove = chained(command("touch", *operands(path)), delete)
    if value is None:
        return remove
    # The value may have unknown parts, which only the user's shell can expand.
    line = Command(rf"printf '%s\n' {quoted(f'{name}={value}')}")
    return chained(remove, redirected(path, line, append=True))
