"""Words of a shell command, in which some pieces have a value that only running it would show."""

from __future__ import annotations

import re
import shlex

from .._common.errors import SettingsError

_OPEN, _CLOSE = "\ue000", "\ue001"
_UNKNOWN = re.compile(f"{_OPEN}([0-9a-f]*){_CLOSE}")


def unknown(text: str) -> str:
    """A piece that is printed as this shell text."""
    return f"{_OPEN}{text.encode(errors='replace').hex()}{_CLOSE}"


def variable(name: str) -> str:
    return unknown(f'"${name}"')


def variables_in(word: str) -> set[str]:
    """Those that its unknown pieces name."""
    return {
        name for piece in _UNKNOWN.findall(word) for name in re.findall(r"\$\{?(\w+)", bytes.fromhex(piece).decode())
    }


def is_known(word: str) -> bool:
    return _OPEN not in word


def quoted(word: str) -> str:
    pieces = enumerate(_UNKNOWN.split(word))
    return (
        "".join(bytes.fromhex(item).decode() if at % 2 else item and shlex.quote(item) for at, item in pieces) or "''"
    )


def known(what: str, word: str) -> str:
    if not is_known(word):
        raise SettingsError(
            f"{what} is {quoted(word)}, and preflight runs nothing to find out what that is. "
            "Write its value, or set the variable before the command."
        )
    return word


def as_path(word: str) -> str:
    """As a node can resolve it."""
    for name, place in (("HOME", "~"), ("PWD", ".")):
        word = re.sub(f"^{variable(name)}", place, word)
    return word
