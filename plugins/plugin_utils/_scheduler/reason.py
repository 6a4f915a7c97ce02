"""The drain or cordon reason that Railyard sets on a node. It is all that a later run knows of why the node is out.

railyard: memlock-low,port-down: On gpu3, ... [format 1; recheck node]
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...module_utils._model.scheduler import MARK

_MAX_SUMMARY = 200
_PATTERN = re.compile(rf"{MARK}([\w,-]+): (.*) \[format 1; recheck ([\w,./:-]+)\]")


@dataclass(frozen=True)
class Reason:
    codes: tuple[str, ...]
    summary: str
    checks: frozenset[str]
    """The checks that must pass before the node returns, and the networks or devices that they must cover."""

    def __str__(self) -> str:
        # The summary has text from the node. Slurm's accounting and its parsable output mishandle these characters.
        summary = re.sub(r'[^ -~]+|["|\\]', " ", self.summary)[:_MAX_SUMMARY]
        return f"{MARK}{','.join(self.codes)}: {summary} [format 1; recheck {','.join(sorted(self.checks))}]"


def parse_reason(text: str) -> Reason | None:
    """Parse a reason, or return None if it is not Railyard's in this format."""
    if not (match := _PATTERN.fullmatch(text)):
        return None
    return Reason(tuple(match[1].split(",")), match[2], frozenset(match[3].split(",")))
