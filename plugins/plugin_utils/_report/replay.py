"""Build the report of a saved run, using this release's rules."""

from __future__ import annotations

from pathlib import Path

from .._cluster.saved import load
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._validation.run import diagnose
from .files import Files, report_files
from .model import Report
from .report import build_report


def replay(path: Path) -> tuple[Report, Files]:
    """Return the report and its rendered files.

    The rules trust what nodes report, so an edited file can raise any error. Everything is rendered here, so that this
    happens before a file is written.
    """
    observations = load(path)
    try:
        report: Report = {**build_report(diagnose(observations)), "replayed": True}
        for render in (files := report_files(report)).values():
            render()
    except Exception as error:
        raise SettingsError(
            f"{path} is inconsistent, or has a value that no node reports: {safe_repr(error)}."
        ) from None
    return report, files
