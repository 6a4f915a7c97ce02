"""Shell commands for a person to run. Any word may come from a node, a log or the inventory, and stays one word."""

from __future__ import annotations

import shlex
from typing import NewType

Command = NewType("Command", str)
"""A step takes no other text as its command, so the type check refuses one that was pasted together."""


def quote(word: str) -> str:
    """A word that a terminal would not show as it is gets bash's escapes, so that what is copied is what was meant."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="backslashreplace")
    return "$'" + "".join(chr(at) if 32 <= at < 127 and at not in b"'\\!" else f"\\x{at:02x}" for at in data) + "'"


def command(*words: object) -> Command:
    return Command(" ".join(quote(str(word)) for word in words))


def operands(*words: object) -> tuple[object, ...]:
    """The last words of a command, kept from being read as options."""
    return ("--", *words) if any(str(word).startswith("-") for word in words) else words


def in_turn(*commands: Command) -> Command:
    return Command(" && ".join(commands))


def piped(*commands: Command) -> Command:
    return Command(" | ".join(commands))


def into(path: str, source: Command, append: bool = False) -> Command:
    return Command(f"{source} {'>>' if append else '>'} {quote(path)}")


def in_login(user: str, inner: Command) -> tuple[object, ...]:
    """The words with which root runs a command in a login of the user."""
    return ("su", "-l", "-c", inner, *operands(user))
