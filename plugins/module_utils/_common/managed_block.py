"""A role's block of lines in a file that Railyard does not own."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

_NO_FINAL_NEWLINE = " (the line before the block had no line break)"


class BlockError(ValueError):
    """The block, or the file around it, cannot be edited safely."""


class Parts(NamedTuple):
    """A file's lines, with their endings, split around the block."""

    before: list[str]
    inside: list[str]
    after: list[str]


def split(text: str, role: str, at_top: bool = False) -> Parts:
    """Split the text around the role's block. If there is no block, split it where one would be inserted."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    begins, ends = (
        [index for index, line in enumerate(lines) if line.startswith(f"# {word} railyard {role}")]
        for word in ("BEGIN", "END")
    )
    if not begins and not ends:
        return Parts([], [], lines) if at_top else Parts(lines, [], [])
    if len(begins) != 1 or len(ends) != 1 or ends < begins:
        line_numbers = ", ".join(str(index + 1) for index in sorted(begins + ends))
        raise BlockError(f"Railyard's block needs one BEGIN line and then one END line; see line {line_numbers}.")
    if not re.search(r"format 1\b", lines[begins[0]]):
        raise BlockError(f"Line {begins[0] + 1} starts a block that a later release of Railyard wrote.")
    before = lines[: begins[0]]
    if before and before[-1] != "\n" and _NO_FINAL_NEWLINE in lines[ends[0]]:
        before[-1] = before[-1][:-1]
    return Parts(before, lines[begins[0] + 1 : ends[0]], lines[ends[0] + 1 :])


def join(role: str, before: Iterable[str], inside: Iterable[object] | None, after: Iterable[str]) -> str:
    """Return the file's text. The items of `inside` have no line endings, and None leaves out the block."""
    head, tail = "".join(before), "".join(after)
    no_final_newline = head[-1:] not in ("", "\n")
    if inside is not None:
        begin = f"# BEGIN railyard {role}, format 1. Changes inside this block are overwritten."
        end = f"# END railyard {role}{_NO_FINAL_NEWLINE if no_final_newline else ''}"
        tail = "".join(f"{line}\n" for line in (begin, *inside, end)) + tail
    return head + ("\n" if no_final_newline and tail else "") + tail
