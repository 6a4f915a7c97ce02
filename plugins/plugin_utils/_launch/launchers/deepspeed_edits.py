"""The commands that correct DeepSpeed's hostfile and .deepspeed_env."""

from __future__ import annotations

from collections.abc import Mapping

from ....module_utils._model.launch import TextFile
from ..._common.command import Command, command, in_turn, into, operands, piped
from ..words import quoted


def write_hostfile(path: str, slots: Mapping[str, int]) -> Command:
    return into(path, command("printf", r"%s\n", *(f"{host} slots={count}" for host, count in slots.items())))


def clean_environment(file: TextFile) -> Command:
    """The old file is kept beside it."""
    kept = f"{file.path}.old"
    decode = command("iconv", "-f", "UTF-16" if file.encoding == "utf-16" else "UTF-8", "-t", "UTF-8", *operands(kept))
    edit = command("LC_ALL=C", "sed", "-E", r"1s/^\xef\xbb\xbf//; /^\s*#/d; /=/!d")
    return in_turn(command("cp", "--backup=numbered", *operands(file.path, kept)), into(file.path, piped(decode, edit)))


def set_in_environment(path: str, name: str, value: str | None) -> Command:
    """`name` is letters and digits. The file must end in one line break: DeepSpeed cannot stand a blank line."""
    delete = command("sed", "-i", "-e", rf"/^\(export \)\?{name}=/d", "-e", "$a\\", *operands(path))
    without = in_turn(command("touch", *operands(path)), delete)
    if value is None:
        return without
    # The value may have pieces that only the user's shell can fill in.
    line = Command(rf"printf '%s\n' {quoted(f'{name}={value}')}")
    return in_turn(without, into(path, line, append=True))
