"""Show once what Ansible would print for each of many hosts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._common.ranges import format_ranges
from .._common.text import grouped

_MAX_NAMES = 6
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")
_ANY_HOST = "<host>"


class Message(NamedTuple):
    """One call of Ansible's `display`."""

    text: str
    color: str | None = None
    stderr: bool = False

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")


Block = tuple[Message, ...]


def _natural(host: str) -> tuple[int, str]:
    return len(host), host


def host_list(hosts: Sequence[str]) -> str:
    """Name every host. More than a few are given as ranges, such as `gpu[01-12,14]`."""
    matches = {host: _NUMBERED.fullmatch(host) for host in hosts}
    families = grouped(((match[1], match[3]), match[2]) for match in matches.values() if match)
    names = [host for host, match in matches.items() if not match]
    for (prefix, suffix), numbers in sorted(families.items()):
        width = min(map(len, numbers))
        is_padded_alike = all(number == f"{int(number):0{width}}" for number in numbers)
        if len(hosts) > _MAX_NAMES and len(numbers) > 1 and is_padded_alike:
            names.append(f"{prefix}[{format_ranges(map(int, numbers), width)}]{suffix}")
        else:
            names += (f"{prefix}{number}{suffix}" for number in sorted(numbers, key=int))
    return ", ".join(names)


def _relabelled(block: Block, old: str, new: str) -> Block:
    """Replace the host in labels such as `changed: [node1]` and `fatal: [node1 -> localhost]`."""
    label = re.compile(rf"^([\w -]+: \[){re.escape(old)}(?=\]| -> )")
    return tuple(message._replace(text=label.sub(lambda match: match[1] + new, message.text)) for message in block)


def _without_name(message: Message, host: str, is_shared: Callable[[str], bool] = lambda _line: False) -> Message:
    """Replace the host's name, except in lines that other hosts have too."""
    name = re.compile(rf"(?<![\w.-]){re.escape(host)}(?![\w-]|\.\w)")
    lines = (name.sub(_ANY_HOST, line) if host in line and not is_shared(line) else line for line in message.lines)
    return message._replace(text="\n".join(lines))


def fold_results(blocks: Mapping[str, Block], exact: bool) -> Iterator[Message]:
    """Yield each distinct block of a task once, labelled with its hosts.

    Unless they must be `exact`, blocks that differ only in each host's own name are the same.
    """
    common = {host: _relabelled(blocks[host], host, _ANY_HOST) for host in sorted(blocks, key=_natural)}
    if not exact:
        counts = Counter(line for block in common.values() for line in {line for item in block for line in item.lines})
        for host, block in common.items():
            common[host] = tuple(_without_name(message, host, lambda line: counts[line] > 1) for message in block)
    for block, hosts in grouped((block, host) for host, block in common.items()).items():
        yield from _relabelled(block, _ANY_HOST, host_list(hosts)) if hosts[1:] else blocks[hosts[0]]


def fold_warnings(warnings: Iterable[tuple[str, Message]]) -> Iterator[Message]:
    """Yield each warning once and on one line, though each host's may have its name and be wrapped differently."""
    unwrapped = ((host, message._replace(text=" ".join(message.text.split()))) for host, message in warnings)
    groups = grouped((_without_name(message, host), (host, message)) for host, message in unwrapped)
    for common, members in groups.items():
        own = dict(members)
        if len(own) == 1:
            yield members[0][1]
        else:
            yield common._replace(text=f"{common.text} (on {host_list(list(own))})")
