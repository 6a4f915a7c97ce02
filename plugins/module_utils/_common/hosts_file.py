"""Edit the text of /etc/hosts. Railyard's entries are in one block, each tagged with its node and rail."""

from __future__ import annotations

import ipaddress
import re
from typing import Callable, Collection, Iterable, Iterator, Mapping, NamedTuple, Sequence
from urllib.parse import quote, unquote

from . import managed_block
from .frozen import frozen
from .managed_block import BlockError

PATH = "/etc/hosts"
TAG = "# railyard node="
REPLACED = "# railyard replaced: "
"""The prefix of a line that was commented out. In /etc/hosts, the rest of that line's names follow on the next."""

_REMOVED = "# railyard removed: "
_ROLE = "fabric_hosts"
_ENTRY = re.compile(rf"(\S+)\s+([^#]+?)\s+{TAG}(\S+)(?: rail=(\S+))?\s*")


@frozen
class NodeNames:
    """The names and addresses that one node should have in /etc/hosts."""

    node: str
    names: tuple[str, ...]
    """The host name in its long and short forms, longest first."""
    hostname_address: str | None
    """The address for those names, unless they already resolve to the node."""
    own_addresses: tuple[str, ...]
    rails: dict[str, str | None]
    repoint: bool


class _Entry(NamedTuple):
    node: str
    rail: str | None
    address: str
    names: tuple[str, ...]

    def __str__(self) -> str:
        rail = f" rail={self.rail}" if self.rail else ""
        return f"{self.address} {' '.join(self.names)} {TAG}{quote(self.node, safe='')}{rail}"


def _canonical(address: str) -> str | None:
    try:
        return str(ipaddress.ip_address(address.partition("%")[0]))
    except ValueError:
        return None


def _fields(line: str) -> tuple[str | None, list[str]]:
    address, *names = line.partition("#")[0].split() or [""]
    return _canonical(address), names


def _split(text: str) -> tuple[list[str], list[_Entry], list[str]]:
    """Return the lines before the block, its entries, and the lines after it."""
    before, inside, after = managed_block.split(text, _ROLE)
    entries, strays = [], []
    for line in inside:
        if match := _ENTRY.fullmatch(line):
            entries.append(_Entry(unquote(match[3]), match[4], match[1], tuple(match[2].split())))
        elif line.strip():
            strays.append(line)
    # A line that someone put inside the block is kept, and moved out of it.
    return before, entries, strays + after


def _shortened(line: str, names: list[str]) -> str:
    _before, mark, comment = line.rstrip().partition("#")
    ending = line[len(line.rstrip("\r\n")) :]
    return f"{line.split()[0]}\t{' '.join(names)}{f' {mark}{comment}' if mark else ''}{ending}"


def _without(lines: list[str], unwanted: Callable[[str, str], bool]) -> Iterator[str]:
    """Remove the unwanted names from the lines. Each original line is kept as a comment."""
    for line in lines:
        address, names = _fields(line)
        kept = [name for name in names if not (address and unwanted(name.lower(), address))]
        if kept == names:
            yield line
        elif kept:
            yield REPLACED + line + ("" if line.endswith("\n") else "\n")
            yield _shortened(line, kept)
        else:
            yield _REMOVED + line


def _addresses_by_name(lines: Iterable[str]) -> dict[str, list[str]]:
    addresses: dict[str, list[str]] = {}
    for address, names in map(_fields, lines):
        for name in names if address else ():
            addresses.setdefault(name.lower(), []).append(str(address))
    return addresses


def _entries(
    node: NodeNames, managed: Collection[str], old: Mapping[tuple[str, str | None], _Entry]
) -> Iterator[_Entry]:
    """Yield the node's entries. If an address is currently missing, its old entry is kept."""
    short = node.names[-1]
    wanted: list[tuple[str | None, str | None, tuple[str, ...]]] = [
        (None, node.hostname_address, tuple(name for name in node.names if name.lower() in managed))
    ]
    wanted += [(rail, address, (f"{short}-{rail}",)) for rail, address in node.rails.items()]
    for rail, address, names in wanted:
        if address and names:
            yield _Entry(node.node, rail, address, names)
        elif names and (node.node, rail) in old:
            yield old[node.node, rail]


def _keep_unseen(old: list[_Entry], new: list[_Entry], seen: Collection[str], absent: Collection[str]) -> list[_Entry]:
    """Return the old entries of the nodes that are in the inventory but not in this run."""
    owners = {name.lower(): entry.node for entry in new for name in entry.names}
    kept = []
    for entry in old:
        clash = next((name for name in entry.names if name.lower() in owners), None)
        if entry.node in seen or entry.node not in absent:
            continue
        if clash:
            raise BlockError(
                f"{clash} is the name of both {owners[clash.lower()]} and {entry.node}. "
                "If they are one node, provision it from the cluster's inventory. Otherwise, "
                "set fabric_hosts_set_hostname to true, to name each node as the inventory does."
            )
        kept.append(entry)
    return kept


def rail_addresses(text: str, hostname: str) -> dict[str, str]:
    """Return the addresses that the block gives a host, by rail."""
    entries = filter(None, map(_ENTRY.fullmatch, text.split("\n")))
    return {entry[4]: entry[1] for entry in entries if entry[2] == f"{hostname.partition('.')[0]}-{entry[4]}"}


def other_nodes(text: str, nodes: Sequence[NodeNames]) -> set[str]:
    """Return the nodes in the block, except those that are one of `nodes` under another name."""
    own = {address for node in nodes for address in node.own_addresses}
    entries = _split(text)[1]
    return {entry.node for entry in entries} - {entry.node for entry in entries if entry.address in own}


def count_nodes(text: str) -> int:
    """Return how many nodes have an entry in the block."""
    return len({entry[3] for entry in map(_ENTRY.fullmatch, text.split("\n")) if entry})


def edit(
    text: str,
    nodes: Sequence[NodeNames],
    absent: Collection[str],
    resolve: Callable[[Sequence[str]], Mapping[str, Sequence[str]]],
) -> str:
    """Return `text` with entries for `nodes`.

    The entries of `absent` nodes are kept. Those of any other node are removed, since it has left the inventory.
    `resolve` is called with the names that the file does not have.
    """
    if bare := re.search(r"\r(?!\r*\n|$)", text):
        number = text.count("\n", 0, bare.start()) + 1
        raise BlockError(f"Line {number} has a carriage return inside it, which the resolver reads as a space.")
    before, old, after = _split(text)
    resolves_to: dict[str, Sequence[str]] = {name.lower(): () for entry in old for name in entry.names}
    resolves_to.update(_addresses_by_name(before + after))
    plain = {name.lower(): node for node in nodes for name in node.names}
    resolves_to.update(resolve([name for name, node in plain.items() if name not in resolves_to and not node.repoint]))
    managed = {
        name for name, node in plain.items() if node.repoint or not set(resolves_to[name]) & set(node.own_addresses)
    }
    old_by_rail = {(entry.node, entry.rail): entry for entry in old}
    new = [entry for node in nodes for entry in _entries(node, managed, old_by_rail)]
    entries = sorted(new + _keep_unseen(old, new, {node.node for node in nodes}, absent), key=lambda entry: entry.node)
    ours = {name.lower(): entry.address for entry in new for name in entry.names}

    def unwanted(name: str, address: str) -> bool:
        if name in ours:
            return address != ours[name]
        return name in plain and name not in managed and address not in plain[name].own_addresses

    return managed_block.join(_ROLE, _without(before, unwanted), entries, _without(after, unwanted))


def _is_remainder_of(original: str, line: str) -> bool:
    names = _fields(line)[1]
    return set() < set(names) < set(_fields(original)[1]) and line.rstrip() == _shortened(original, names).rstrip()


def restore(text: str) -> str:
    """Return `text` without the block, and with the lines that `edit` changed restored.

    If someone has since edited the remainder of a replaced line, that remainder is kept too.
    """
    before, _entries, after = _split(text)
    lines = managed_block.split(managed_block.join(_ROLE, before, None, after), _ROLE).before
    # Start at the end, since the remainder of a line may itself have been replaced later.
    for index in reversed(range(len(lines))):
        if lines[index].startswith(_REMOVED):
            lines[index] = lines[index][len(_REMOVED) :]
        elif lines[index].startswith(REPLACED):
            original = lines[index] = lines[index][len(REPLACED) :]
            remainder = next((at for at in range(index + 1, len(lines)) if _is_remainder_of(original, lines[at])), None)
            if remainder and not lines.pop(remainder).endswith("\n") and index == len(lines) - 1:
                lines[index] = original[:-1]
    return "".join(lines)
