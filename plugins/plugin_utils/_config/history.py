"""Parse the variables `fabric_history_*`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._common.errors import SettingsError
from .values import parse_boolean, parse_path, parse_text, parse_whole_number
from .variables import with_defaults


@dataclass(frozen=True)
class HistoryConfig:
    directory: str
    host: str | None
    runs: int
    new_baseline: bool


def parse_history_config(variables: Mapping[str, Any]) -> HistoryConfig | None:
    """Return where and how the history is stored, or None if it is disabled."""
    value = with_defaults(variables)
    runs = parse_whole_number("fabric_history_runs", value["fabric_history_runs"], 1, 1000)
    new_baseline = parse_boolean("fabric_history_new_baseline", value["fabric_history_new_baseline"])
    host, directory = value["fabric_history_host"], value["fabric_history_dir"]
    if host is not None:
        host = parse_text("fabric_history_host", host, r"\w[\w.:-]*", "a single host name")
        directory = parse_text(
            "With fabric_history_host, fabric_history_dir", directory, r"[/~].*", "an absolute path on that host"
        )
        return HistoryConfig(directory, host, runs, new_baseline)
    if directory is not None:
        return HistoryConfig(str(parse_path("fabric_history_dir", directory)), None, runs, new_baseline)
    if new_baseline:
        raise SettingsError("fabric_history_new_baseline needs fabric_history_dir, where the baseline is kept.")
    return None
