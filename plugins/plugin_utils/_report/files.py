"""Write a run's files. Each is whole or absent."""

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
from .node_lists import hostfile, slurm_exclude
from .page import page
from .report import Report, is_partial

_MOST_NODES_INDENTED = 256
_OF_THE_RUN = {"report.html": page, "junit.xml": junit}
# Other programs take these for the whole cluster's state, so they stand until the next run that knows it.
_OF_THE_CLUSTER = {"slurm-exclude.txt": slurm_exclude, "fit.hostfile": hostfile, "railyard.prom": metrics}

Files = dict[str, Callable[[], str]]
"""Each file's text by its name. It is made when it is first needed, so report.json does not wait for the rest."""


def report_directory(variables: dict[str, Any]) -> Path:
    return parse_path("fabric_report_dir", with_defaults(variables)["fabric_report_dir"])


def set_aside_report(directory: Path) -> None:
    """A run that stops early must not leave an earlier run's verdict standing as its own."""
    with contextlib.suppress(OSError):
        (directory / "report.json").replace(directory / "report.previous.json")
    for name in _OF_THE_RUN:
        with contextlib.suppress(OSError):
            (directory / name).unlink()


def _json(data: Any, indent: int | None) -> str:
    separators = None if indent else (",", ":")
    return json.dumps(data, indent=indent, separators=separators, default=encode, check_circular=False) + "\n"


def report_files(report: Report) -> Files:
    """report.json and its renderings."""
    report = {"finished_at": datetime.now(timezone.utc).isoformat(timespec="seconds"), **report}
    knows_cluster = report["nodes"] and not is_partial(report) and not report.get("replayed")
    # With an indent Python leaves its C encoder, and nobody reads a report of that size by eye.
    indent = 2 if len(report["nodes"]) <= _MOST_NODES_INDENTED else None
    renderers: dict[str, Callable[[Report], str]] = {"report.json": functools.partial(_json, indent=indent)}
    renderers |= (_OF_THE_CLUSTER if knows_cluster else {}) | _OF_THE_RUN
    return {name: functools.cache(functools.partial(render, report)) for name, render in renderers.items()}


def observation_files(observations: Observations) -> Files:
    return {"observations.json": functools.cache(lambda: _json(as_document(observations), indent=None))}


def write_files(directory: Path, files: Files) -> None:
    for name, text in files.items():
        write_atomically(directory / name, text(), "fabric_report_dir")
