"""A launcher's options, read as argparse reads them, and written back with the rest of the command as it was."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..process import Process


class Given(NamedTuple):
    name: str
    """With hyphens, and in full if the launcher knows it or nearly so."""
    spelling: str
    value: str
    start: int
    end: int


def _hyphenated(spelling: str) -> str:
    return spelling.lstrip("-").replace("_", "-")


@dataclass(frozen=True)
class Grammar:
    valued: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    short: Mapping[str, str] = field(default_factory=dict)
    joiner: str = "_"
    has_script: bool = True
    """The options end where a script's name stands. Otherwise they are among many that are of no concern."""
    hydra_group: str | None = None

    def _name(self, spelling: str) -> str:
        name = self.short.get(spelling) or _hyphenated(spelling)
        names = (*self.valued, *self.flags) if self.has_script else ()
        longer = [item for item in names if item.startswith(name)]
        # Later releases have more options, so only a near miss is taken for one of these.
        meant = longer or difflib.get_close_matches(name, names, n=1, cutoff=0.8)
        return meant[0] if len(meant) == 1 else name

    def is_misspelt(self, given: Given) -> bool:
        return given.spelling not in self.short and not given.name.startswith(_hyphenated(given.spelling))

    def given(self, process: Process) -> Iterator[Given]:
        argv, at = process.argv, process.program.options_at
        while at < len(argv) and (argv[at].startswith("-") or not self.has_script):
            spelling, equals, value = argv[at].partition("=")
            name = self._name(re.sub(rf"^\+?{self.hydra_group}\.", "", spelling))
            following = argv[at + 1] if at + 1 < len(argv) else "-"
            unknown = self.has_script and name not in self.flags and not re.fullmatch(r"-.*|.*\.py", following)
            takes_next = not equals and spelling.startswith("-") and (name in self.valued or unknown)
            if equals or spelling.startswith("-"):
                yield Given(name, spelling, following if takes_next else value, at, at + 1 + takes_next)
            at += 1 + takes_next

    def values(self, process: Process) -> dict[str, str]:
        return {item.name: item.value for item in self.given(process)}

    def _words(self, process: Process, name: str, value: str, old: Given | None) -> list[str]:
        if self.hydra_group and any("hydra" in word or f"{self.hydra_group}." in word for word in process.argv):
            return [f"{self.hydra_group}.{name.replace('-', '_')}={value or 'true'}"]
        spelling = old.spelling if old else f"--{name.replace('-', self.joiner)}"
        if name in self.flags:
            return [spelling]
        return [f"{spelling}={value}"] if old and old.end - old.start == 1 else [spelling, value]

    def changed(self, process: Process, name: str, value: str | None) -> Process:
        """None takes the option out."""
        given = list(self.given(process))
        same, argv = [item for item in given if item.name == name], list(process.argv)
        last = (given[-1].end if given else process.program.options_at) if self.has_script else len(argv)
        for item in reversed(same):
            del argv[item.start : item.end]
        if value is not None:
            at = same[0].start if same else last
            argv[at:at] = self._words(process, name, value, same[0] if same else None)
        return replace(process, argv=tuple(argv))

    def respelt(self, process: Process, old: str, new: str) -> Process:
        places = {item.start for item in self.given(process) if item.spelling == old}
        argv = (word.replace(old, new, 1) if at in places else word for at, word in enumerate(process.argv))
        return replace(process, argv=tuple(argv))
