"""Shell words with unknown parts, whose values only running the command would reveal.

An unknown part is embedded in an ordinary string as its shell text, in hex, between two private-use characters.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_OPEN, _CLOSE = "\ue000", "\ue001"
_UNKNOWN = re.compile(f"{_OPEN}([0-9a-f]*){_CLOSE}")


def unknown(text: str) -> str:
    """Return an unknown part that is printed as this shell text."""
    return f"{_OPEN}{text.encode(errors='replace').hex()}{_CLOSE}"


def variable(name: str) -> str:
    """Return an unknown part that is printed as a reference to this variable."""
    return unknown(f'"${name}"')


class Computation(NamedTuple):
    """A command whose output depends on a node or on Slurm. Its words and its input may have unknown parts."""

    host: str
    stdin: str | None
    argv: Sequence[str]


def computed(text: str, computation: Computation) -> str:
    """Return an unknown part that is printed as this shell text, and stands for the computation's output."""
    return unknown(f"{text}\0{json.dumps(computation)}")


def drawn(text: str, least: int, most: int, identity: str) -> str:
    """Return an unknown part for a random number. Parts with the same identity have the same value."""
    return computed(text, Computation("", None, ["draw", str(least), str(most), identity]))


def _decoded(part: str) -> tuple[str, Computation | None]:
    text, _separator, computation = bytes.fromhex(part).decode().partition("\0")
    return text, Computation(*json.loads(computation)) if computation else None


def computations_in(*words: str) -> Iterator[Computation]:
    """Yield the computations that the words depend on, directly or not."""
    for part in (part for word in words for part in _UNKNOWN.findall(word)):
        if computation := _decoded(part)[1]:
            yield computation
            yield from computations_in(computation.stdin or "", *computation.argv)


def draws_in(word: str) -> list[str]:
    """Return the identities of the random numbers that the word depends on."""
    return [item.argv[3] for item in computations_in(word) if item.argv[0] == "draw" and item.argv[3:]]


def resolved(word: str, output: Callable[[Computation], str | None]) -> str:
    """Replace each computed part of the word with its output, where `output` returns one."""

    def replacement(part: re.Match[str]) -> str:
        computation = _decoded(part[1])[1]
        return (output(computation) if computation else None) or part[0]

    return _UNKNOWN.sub(replacement, word)


def variables_in(*words: str) -> set[str]:
    """Return the names of the variables that the words' unknown parts refer to."""
    parts = (_decoded(part)[0] for word in words for part in _UNKNOWN.findall(word))
    return {name for part in parts for name in re.findall(r"\$\{?(\w+)", part)}


def known_parts(word: str) -> list[str]:
    """Return the text before, between and after the word's unknown parts."""
    return _UNKNOWN.split(word)[::2]


def is_known(word: str) -> bool:
    return _OPEN not in word


def quoted(word: str) -> str:
    """Return the word as shell text, with its known parts quoted and its unknown parts as they were written."""
    parts = enumerate(_UNKNOWN.split(word))
    texts = (_decoded(item)[0] if index % 2 else item and shlex.quote(item) for index, item in parts)
    return "".join(texts) or "''"


def with_references(word: str) -> str:
    """Return the word as Kubernetes expands it, with `$(NAME)` for each unknown part that is a variable."""
    return _UNKNOWN.sub(lambda part: re.sub(r'^"?\$(\w+)"?$', r"$(\1)", _decoded(part[1])[0]), word)


def as_path(word: str) -> str:
    """Replace a leading $HOME or $PWD with `~` or `.`, which a node can resolve."""
    for name, prefix in (("HOME", "~"), ("PWD", ".")):
        word = re.sub(f"^{variable(name)}", prefix, word)
    return word
