"""The report of a saved run, by this release's rules."""

from __future__ import annotations

from pathlib import Path

from .._cluster.saved import load
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._validation.run import diagnose
from .files import Files, report_files
from .report import Report, build_report


def replay(path: Path) -> tuple[Report, Files]:
    """The rules trust what nodes give, so an edited file can fail in any way. It does so before a file is written."""
    observations = load(path)
    try:
        report = {**build_report(diagnose(observations)), "replayed": True}
        for render in (files := report_files(report)).values():
            render()
    except Exception as error:
        raise SettingsError(
            f"{path} contradicts itself, or has a value that no node gives: {safe_repr(error)}."
        ) from None
    return report, files
