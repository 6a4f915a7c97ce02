"""`railyard node`: check this node against what it had in a good validation."""

from __future__ import annotations

import argparse
import gc
import json
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from ...module_utils._health.compare import compare
from .._config.values import parse_path
from .._health.report import node_report, read_reference
from .._report.model import Report
from .._report.text import report_text
from .console import Console

# The other files describe the whole cluster.
_FILES = ("report.json", "report.html", "junit.xml")


def _report_directory(extra_vars: Sequence[str], console: Console) -> Path | None:
    """Return the directory that `-e` names. There is no default, since that holds a validation's report."""
    if not extra_vars:
        return None
    # Importing YAML and Jinja2 would add half to the time of a plain run.
    from .variables import read_variables

    variables = read_variables(extra_vars, console.warn)
    directory = variables.pop("fabric_report_dir", None)
    for name in variables:
        console.warn(f"{name} has no effect here. The reference has the settings of its own validation.")
    return parse_path("fabric_report_dir", directory) if directory else None


def _write(directory: Path, report: Report) -> None:
    from .._report.files import report_files, write_files

    files = report_files(report)
    write_files(directory, {name: files[name] for name in _FILES})


def run(options: argparse.Namespace) -> int:
    # Large observations make a million objects, and no cycles worth collecting.
    gc.disable()
    console = Console(options.json)
    directory = _report_directory(options.extra_vars, console)
    reference = read_reference(parse_path("--reference", options.reference))
    report = node_report(reference, compare(reference), options.reference)
    report["finished_at"] = datetime.now(timezone.utc).isoformat(timespec="seconds")
    console.display(report_text(report))
    if directory:
        _write(directory, report)
    return console.conclude(report["verdict"], json.dumps(report, indent=2) + "\n")
