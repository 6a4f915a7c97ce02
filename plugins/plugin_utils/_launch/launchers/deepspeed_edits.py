"""The commands that correct DeepSpeed's hostfile and .deepspeed_env."""

from __future__ import annotations

from collections.abc import Mapping

from ....module_utils._model.launch import TextFile
from ..._common.command import Command, chained, command, operands, piped, redirected
from ..words import quoted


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
