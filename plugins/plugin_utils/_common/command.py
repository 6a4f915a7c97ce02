"""Build shell commands for an operator. Every argument is quoted, as it may come from a node, log or inventory."""

from __future__ import annotations

import shlex
from typing import NewType

Command = NewType("Command", str)
"""A safely quoted command line. Fix steps accept only this type, so mypy rejects a concatenated string."""


def quote(argument: str) -> str:
    """Quote one argument. Unprintable characters get bash escapes, so they survive copying from a terminal."""
    if argument.isprintable():
        return shlex.quote(argument)
    data = argument.encode(errors="backslashreplace")
    escaped = "".join(chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\x{byte:02x}" for byte in data)
    return f"$'{escaped}'"


def command(*arguments: object) -> Command:
    return Command(" ".join(quote(str(argument)) for argument in arguments))


def operands(*arguments: object) -> tuple[object, ...]:
    """Return a command's trailing arguments, preceded by `--` if any of them looks like an option."""
    return ("--", *arguments) if any(str(argument).startswith("-") for argument in arguments) else arguments


def chained(*commands: Command) -> Command:
    return Command(" && ".join(commands))


def piped(*commands: Command) -> Command:
    return Command(" | ".join(commands))


def redirected(path: str, source: Command, append: bool = False) -> Command:
    """Redirect a command's output to a file."""
    return Command(f"{source} {'>>' if append else '>'} {quote(path)}")


def in_login(user: str, inner: Command) -> tuple[object, ...]:
    """Return the arguments with which root runs a command in the user's login shell."""
    return ("su", "-l", "-c", inner, *operands(user))
