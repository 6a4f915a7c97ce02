"""Parse the variable `fabric_topology`: an inline plan, a CSV cabling plan, or Slurm's topology.conf."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .._common.errors import SettingsError
from .._common.text import grouped, safe_repr, unique
from .hostfile import expand_node_list, read_hostfile_text
from .values import parse_mapping, parse_path, parse_text

_NAME = "fabric_topology"
_MAX_ROWS = 1_000_000
_MAX_TITLE_LINES = 50
# The headings of each column, without case, spaces and punctuation, and in the order of preference.
_HEADINGS = {
    "node": ("node", "host", "nodename", "hostname", "server"),
    "switch": ("switch", "switchname", "leaf"),
    "port": ("switchport", "leafport", "port"),
    "rail": ("rail", "interface", "device", "nic", "hca", "nodeport", "hostport", "serverport", "port"),
}
_DATE = r"\d{1,2}-[A-Za-z]{3}(-\d+)?|[A-Za-z]{3}-\d\d|\d{4}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.](19|20)\d\d"


@dataclass(frozen=True)
class PlannedCable:
    """Where one of a node's cables is meant to go."""

    switch: str
    port: str = ""
    rail: str = ""
    """A rail, interface or RDMA device. It is empty if the plan does not say which of the node's cables is meant."""


Row = tuple[str, PlannedCable]


def short_name(name: str) -> str:
    """Return a node's or switch's name in lower case and without its domain. An address stays whole."""
    return name.lower() if re.fullmatch(r"[\d.]+", name) else name.lower().partition(".")[0]


def _rows(where: str, nodes: Any, switch: Any, port: Any, rail: Any) -> list[Row]:
    def text(what: str, value: Any, pattern: str) -> str:
        return parse_text(f"In {where}, the {what}", "" if value is None else value, pattern, "a name")

    port = text("port", port, r".*").removesuffix(".0")
    if re.fullmatch(_DATE, port):
        raise SettingsError(
            f"In {where}, the port {safe_repr(port)} looks like a date. Format that column as text, and type it again."
        )
    cable = PlannedCable(text("switch", switch, r".+"), port, text("rail", rail, r".*"))
    names = text("node", nodes, r"\S+")
    try:
        return [(name, cable) for name in (expand_node_list(names) if set(names) & {"[", ","} else [names])]
    except SettingsError as error:
        raise SettingsError(f"In {where}: {error}") from None


def _inline_cable(where: str, nodes: Any, rail: Any, value: Any) -> list[Row]:
    if isinstance(value, Mapping):
        given = parse_mapping(where, value, ("switch", "port"))
        return _rows(where, nodes, given.get("switch"), given.get("port"), rail)
    text = parse_text(where, value, r"[^:]+(:[^:]+(:\d+)?)?", "a switch, `switch:port` or {switch, port}")
    switch, _colon, port = text.partition(":")
    return _rows(where, nodes, switch, port, rail)


def _inline(plan: Mapping[Any, Any] | list[Any]) -> Iterator[Row]:
    if isinstance(plan, list):
        for index, item in enumerate(plan):
            row = parse_mapping(f"{_NAME}[{index}]", item, tuple(_HEADINGS))
            yield from _rows(f"{_NAME}[{index}]", *map(row.get, _HEADINGS))
        return
    for nodes, rails in plan.items():
        if not isinstance(rails, Mapping) or "switch" in rails:
            yield from _inline_cable(f"{_NAME}.{nodes}", nodes, "", rails)
            continue
        for rail, cables in rails.items():
            for cable in cables if isinstance(cables, list) else [cables]:
                yield from _inline_cable(f"{_NAME}.{nodes}.{rail}", nodes, rail, cable)


def _columns(cells: list[str]) -> dict[str, int]:
    """Return the position of each column that a row names."""
    positions = {re.sub(r"[\W_]", "", cell.lower()): index for index, cell in reversed(list(enumerate(cells)))}
    found = {}
    for column, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings if heading in positions), None):
            found[column] = positions.pop(heading)
    return found


def _header(name: str, lines: list[str]) -> tuple[int, str, dict[str, int]]:
    """Return the number of the line that names the columns, its delimiter and the columns."""
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            columns = _columns(line.split(delimiter))
            if {"node", "switch"} <= columns.keys():
                return number, delimiter, columns
    raise SettingsError(
        f"{name} is neither a CSV file with a header such as `node,rail,switch,port`, "
        "nor a topology.conf with lines such as `SwitchName=leaf1 Nodes=gpu[01-16]`."
    )


def _csv(name: str, text: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    skipped, delimiter, columns = _header(name, lines)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            row = {column: cells[index].strip() for column, index in columns.items() if index < len(cells)}
            if any(row.values()) and not cells[0].startswith("#") and _columns(cells) != columns:
                yield from _rows(f"{name}:{skipped + reader.line_num}", *map(row.get, _HEADINGS))
    except csv.Error as error:
        raise SettingsError(f"{name}:{skipped + reader.line_num} is not valid CSV: {error}.") from None


def _topology_conf(name: str, text: str) -> Iterator[Row]:
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        entry = pending + line.partition("#")[0].rstrip()
        if pending := entry[:-1] if entry.endswith("\\") else "":
            continue
        words = [word.partition("=") for word in re.sub(r"\s*=\s*", "=", entry).split()]
        fields = {key.lower(): value.strip('"') for key, _equals, value in words}
        is_switch = "switchname" in fields and fields.keys() & {"nodes", "switches"}
        if words and not (is_switch and fields.keys() <= {"switchname", "nodes", "switches", "linkspeed"}):
            raise SettingsError(
                f"{name}:{number} is not a switch, as in `SwitchName=leaf1 Nodes=gpu[01-16]`: "
                + safe_repr(entry.strip())
            )
        if "nodes" in fields:
            yield from _rows(f"{name}:{number}", fields["nodes"], fields["switchname"], "", "")


def _by_node(name: str, rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the rows under their nodes' short names."""
    kept = [(short_name(row[0]), row) for _number, row in zip(range(_MAX_ROWS + 1), rows, strict=False)]
    if not 0 < len(kept) <= _MAX_ROWS:
        raise SettingsError(f"{name} lists {f'more than {_MAX_ROWS} cables' if kept else 'no nodes'}.")
    return dict(grouped(kept))


@lru_cache(maxsize=4)
def parse_plan_file(name: str, text: str) -> dict[str, list[Row]]:
    """Return the rows of a CSV cabling plan or of a topology.conf, by the short names of their nodes."""
    is_slurm = re.search(r"(^|[\r\n])[ \t]*(SwitchName|BlockName)[ \t]*=", text, re.IGNORECASE)
    return _by_node(name, (_topology_conf if is_slurm else _csv)(name, text))


def read_cabling_plan(value: Any) -> dict[str, list[Row]] | None:
    """Return the plan's rows by the short names of their nodes, or None if there is no plan."""
    if value in (None, {}, []):
        return None
    if isinstance(value, (Mapping, list)):
        return _by_node(_NAME, _inline(value))
    path = parse_path(_NAME, value)
    return parse_plan_file(str(path), read_hostfile_text(path))


def cables_of(plan: dict[str, list[Row]] | None, names: Iterable[Any]) -> tuple[PlannedCable, ...] | None:
    """Return the cables of the node that has these names, or None if there is no plan."""
    if plan is None:
        return None
    for name in map(str, filter(None, names)):
        # Names that both have a domain must agree in it, since gpu1.rack1 is not gpu1.rack2.
        rows = plan.get(short_name(name), ())
        if cables := [
            cable for node, cable in rows if node.lower() == name.lower() or "." not in node or "." not in name
        ]:
            return unique(cables)
    return ()


def parse_cabling_plan(value: Any, names: Iterable[Any]) -> tuple[PlannedCable, ...] | None:
    """Read the plan, and return the cables of the node that has these names."""
    return cables_of(read_cabling_plan(value), names)
