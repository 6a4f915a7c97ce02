"""Render a run's files, and write each one atomically."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...module_utils._common.codec import encode
from .._cluster.observations import Observations
from .._cluster.saved import as_document
from .._common.atomic_write import write_atomically
from .._config.values import parse_path
from .._config.variables import with_defaults
from .junit import junit
from .metrics import metrics
from .model import Report, is_partial
from .node_lists import hostfile, slurm_exclude
from .page import page

_MAX_NODES_INDENTED = 256
_RUN_FILES = {"report.html": page, "junit.xml": junit}
# Other programs read these as the whole cluster's state, so only a run of the whole cluster replaces them.
_CLUSTER_FILES = {"slurm-exclude.txt": slurm_exclude, "fit.hostfile": hostfile, "railyard.prom": metrics}

Files = dict[str, Callable[[], str]]
"""By file name, a function that renders the file on first use, so report.json does not wait for the others."""


def report_directory(variables: dict[str, Any]) -> Path:
    return parse_path("fabric_report_dir", with_defaults(variables)["fabric_report_dir"])


def set_aside_report(directory: Path) -> None:
    """Rename the last report and delete its renderings, so that a run that stops early leaves no stale verdict."""
    with contextlib.suppress(OSError):
        (directory / "report.json").replace(directory / "report.previous.json")
    for name in _RUN_FILES:
        with contextlib.suppress(OSError):
            (directory / name).unlink()


def _json(data: object, indent: int | None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps(data, indent=indent, separators=separators, default=encode) + "\n"


def report_files(report: Report) -> Files:
    """Return report.json and the files that are rendered from it."""
    report = {"finished_at": datetime.now(timezone.utc).isoformat(timespec="seconds"), **report}
    is_whole_cluster = report["nodes"] and not is_partial(report) and not report.get("replayed")
    # Indenting disables Python's C encoder, and nobody reads a report of that size by eye.
    indent = 2 if len(report["nodes"]) <= _MAX_NODES_INDENTED else None
    renderers: dict[str, Callable[[Report], str]] = {"report.json": functools.partial(_json, indent=indent)}
    renderers |= (_CLUSTER_FILES if is_whole_cluster else {}) | _RUN_FILES
    return {name: functools.cache(functools.partial(render, report)) for name, render in renderers.items()}


def observation_files(observations: Observations) -> Files:
    return {"observations.json": functools.cache(lambda: _json(as_document(observations), indent=None))}


def write_files(directory: Path, files: Files) -> None:
    for name, text in files.items():
        write_atomically(directory / name, text(), "fabric_report_dir")
