"""The variables `fabric_history_*`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .values import SettingsError, parse_boolean, parse_path, parse_text, parse_whole_number
from .variables import with_defaults


@dataclass(frozen=True)
class Keeping:
    folder: str
    host: str | None
    runs: int
    new_baseline: bool


def parse_keeping(variables: Mapping[str, Any]) -> Keeping | None:
    value = with_defaults(variables)
    runs = parse_whole_number("fabric_history_runs", value["fabric_history_runs"], 1, 1000)
    anew = parse_boolean("fabric_history_new_baseline", value["fabric_history_new_baseline"])
    host, folder = value["fabric_history_host"], value["fabric_history_dir"]
    if host is not None:
        host = parse_text("fabric_history_host", host, r"\w[\w.:-]*", "one host's name")
        folder = parse_text("With fabric_history_host, fabric_history_dir", folder, r"[/~].*", "a full path there")
        return Keeping(folder, host, runs, anew)
    if folder is None and anew:
        raise SettingsError("fabric_history_new_baseline needs fabric_history_dir, where the baseline is kept.")
    return None if folder is None else Keeping(str(parse_path("fabric_history_dir", folder)), None, runs, anew)
