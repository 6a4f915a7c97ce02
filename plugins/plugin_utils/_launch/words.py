"""Shell words with unknown parts, whose values only running the command would reveal.

An unknown part is embedded in an ordinary string as its shell text, in hex, between two private-use characters.
"""

from __future__ import annotations

import re
import shlex

from .._common.errors import SettingsError

_OPEN, _CLOSE = "\ue000", "\ue001"
_UNKNOWN = re.compile(f"{_OPEN}([0-9a-f]*){_CLOSE}")


def unknown(text: str) -> str:
    """Return an unknown part that is printed as this shell text."""
    return f"{_OPEN}{text.encode(errors='replace').hex()}{_CLOSE}"


def variable(name: str) -> str:
    """Return an unknown part that is printed as a reference to this variable."""
    return unknown(f'"${name}"')


def variables_in(*words: str) -> set[str]:
    """Return the names of the variables that the words' unknown parts refer to."""
    parts = (bytes.fromhex(part).decode() for word in words for part in _UNKNOWN.findall(word))
    return {name for part in parts for name in re.findall(r"\$\{?(\w+)", part)}


def is_known(word: str) -> bool:
    return _OPEN not in word


def quoted(word: str) -> str:
    """Return the word as shell text, with its known parts quoted and its unknown parts as they were written."""
    parts = enumerate(_UNKNOWN.split(word))
    texts = (bytes.fromhex(item).decode() if index % 2 else item and shlex.quote(item) for index, item in parts)
    return "".join(texts) or "''"


def require_known(what: str, word: str) -> str:
    """Return the word, or raise SettingsError if it has an unknown part. `what` names it in the error."""
    if not is_known(word):
        raise SettingsError(
            f"{what} is {quoted(word)}, and preflight runs nothing, so it cannot know that value. "
            "Give the value itself, or set the variable before the command."
        )
    return word


def as_path(word: str) -> str:
    """Replace a leading $HOME or $PWD with `~` or `.`, which a node can resolve."""
    for name, prefix in (("HOME", "~"), ("PWD", ".")):
        word = re.sub(f"^{variable(name)}", prefix, word)
    return word
