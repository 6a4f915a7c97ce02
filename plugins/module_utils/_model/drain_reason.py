"""The text of the drain or cordon reason that Railyard sets, in a validation or in a node's health check.

railyard: memlock-low,port-down: On gpu3, ... [peers 5f0c1a2b 370000] [format 1; recheck node]
"""

from __future__ import annotations

import re
from typing import Iterable

from .scheduler import MARK

PATTERN = re.compile(rf"{MARK}([\w,-]+): (.*?)(?: \[peers (\w+) (\d+)\])? \[format 1; recheck ([\w,./:-]+)\]")
"""Its groups are the codes, the summary, the peers' configuration and bandwidth, and the checks."""

_MAX_SUMMARY = 200


def format_reason(codes: Iterable[str], summary: str, checks: Iterable[str], peers: str = "") -> str:
    # The summary has text from the node. Slurm's accounting and its parsable output mishandle these characters.
    summary = re.sub(r'[^ -~]+|["|\\]|\[(?=peers)', " ", summary)[:_MAX_SUMMARY]
    summary += f" [peers {peers}]" if peers else ""
    return f"{MARK}{','.join(codes)}: {summary} [format 1; recheck {','.join(sorted(checks))}]"
