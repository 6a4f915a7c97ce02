"""Read the hosts of a DeepSpeed or MPI hostfile, or of a Slurm node list."""

from __future__ import annotations

import itertools
import math
import re
from pathlib import Path

from ...module_utils._common.files import decoded
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .values import read_input_file

NODE_LIST_SOURCE, SLURM_LIST_SOURCE = "nodes:", "slurm:"
"""The prefixes of an inventory source that is a node list. Slurm is asked for the addresses of the second kind."""

_MAX_BYTES = 4 << 20
_MAX_HOSTS = 100_000
_MAX_LINE = 1024
_MAX_PARTS = 16
_LINE = re.compile(
    r"(?:(?P<user>\w[\w.-]*)@)?(?P<host>\w[\w.-]*|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]+)(?::\d+)?"
    r"(?:\s+(?:slots|max[-_]slots|cpu|count|ifhn|binding)\s*=\s*\S+)*",
    re.ASCII,
)


def read_hostfile_text(path: Path) -> str:
    return decoded(read_input_file(path, _MAX_BYTES))


def parse_hostfile(name: str, text: str) -> dict[str, str | None]:
    """Return each host once and in order, mapped to its user if the file gives one."""
    hosts: dict[str, str | None] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if entry := " ".join(line.partition("#")[0].split()):
            if len(entry) > _MAX_LINE or not (match := _LINE.fullmatch(entry)):
                raise SettingsError(
                    f"{name}:{number} is not a host, as in `gpu01 slots=8` or `gpu01:8`: {safe_repr(entry)}"
                )
            hosts.setdefault(match["host"], match["user"])
    if not hosts:
        raise SettingsError(f"{name} lists no hosts.")
    if len(hosts) > _MAX_HOSTS:
        raise SettingsError(f"{name} lists more than {_MAX_HOSTS} hosts.")
    return hosts


def _expand_ranges(ranges: str) -> list[str]:
    numbers: list[str] = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        span = range(int(first), int(last or first) + 1)
        if not 0 < len(span) <= _MAX_HOSTS - len(numbers):
            raise SettingsError(f"Slurm's node list has the range {first}-{last}, which is empty or too long.")
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def expand_node_list(nodes: str) -> list[str]:
    """Expand a Slurm node list: `gpu[01-02,7],login` gives gpu01, gpu02, gpu7 and login."""
    item = r"(?![.-])(?:[\w.-]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
    if not re.fullmatch(rf"{item}(?:,{item})*", nodes, re.ASCII):
        raise SettingsError(f"{safe_repr(nodes)} is not a Slurm node list, such as gpu[01-04].")
    hosts: list[str] = []
    for name in re.findall(item, nodes):
        parts: list[list[str]] = []
        for index, part in enumerate(re.split(r"[\[\]]", name)):
            parts.append(_expand_ranges(part) if index % 2 else [part])
            if len(hosts) + math.prod(map(len, parts)) > _MAX_HOSTS or len(parts) > _MAX_PARTS:
                raise SettingsError(
                    f"Slurm's node list has more than {_MAX_HOSTS} nodes, or too many ranges in a name."
                )
        hosts += map("".join, itertools.product(*parts))
    return list(dict.fromkeys(hosts))
