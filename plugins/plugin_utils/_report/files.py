"""Write a run's files. Each is whole or absent."""

from __future__ import annotations

import contextlib
import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...module_utils._model.codec import encode
from .._cluster.observations import Observations
from .._cluster.saved import as_document
from .._cluster.variables import DEFAULTS
from .._whole_file import write_whole
from .junit import junit
from .metrics import metrics
from .node_lists import hostfile, slurm_exclude
from .page import page
from .report import Report, is_partial

_OF_THE_RUN = {"report.html": page, "junit.xml": junit}
# Other programs take these for the whole cluster's state, so they stand until the next run that knows it.
_OF_THE_CLUSTER = {"slurm-exclude.txt": slurm_exclude, "fit.hostfile": hostfile, "railyard.prom": metrics}

REPORT_FILES = ("report.json", *_OF_THE_RUN, *_OF_THE_CLUSTER, "observations.json")
"""All that a run may write to the report folder. Only a validation of the whole cluster writes every one."""


def report_folder(variables: dict[str, Any]) -> Path:
    return Path(str(variables.get("fabric_report_dir") or DEFAULTS["fabric_report_dir"])).expanduser()


def set_aside_report(folder: Path) -> None:
    """A run that stops early must not leave an earlier run's verdict standing as its own."""
    with contextlib.suppress(OSError):
        (folder / "report.json").replace(folder / "report.previous.json")
    for name in _OF_THE_RUN:
        with contextlib.suppress(OSError):
            (folder / name).unlink()


def _write(path: Path, data: Any, indent: int | None) -> None:
    write_whole(path, json.dumps(data, indent=indent, default=encode, check_circular=False) + "\n", "fabric_report_dir")


def write_report(folder: Path, report: Report) -> Path:
    """Write report.json and its renderings."""
    report = {"finished_at": datetime.now(timezone.utc).isoformat(timespec="seconds"), **report}
    path = folder / "report.json"
    _write(path, report, indent=2)
    knows_cluster = report["nodes"] and not is_partial(report) and not report.get("replayed")
    for name, render in ((_OF_THE_CLUSTER if knows_cluster else {}) | _OF_THE_RUN).items():
        write_whole(folder / name, render(report), "fabric_report_dir")
    return path


def write_observations(folder: Path, observations: Observations) -> None:
    _write(folder / "observations.json", as_document(observations), indent=None)
