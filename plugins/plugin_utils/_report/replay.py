"""Build the report of a saved run, using this release's rules."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from .._cluster.observations import Observations
from .._cluster.saved import load
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.values import parse_boolean
from .._validation.run import diagnose
from .files import Files, report_files
from .model import Report
from .report import build_report


def _with_strictness(observations: Observations, strict: bool) -> Observations:
    records = observations.records.items()
    changed = {name: replace(record, settings=replace(record.settings, strict=strict)) for name, record in records}
    return replace(observations, records=changed)


def _as_seen_from_here(observations: Observations) -> Observations:
    """Have the printed commands change to the run's directory, if this machine has it and it is not the current one."""
    directory = observations.invocation.directory
    is_elsewhere = os.path.isdir(directory) and directory != os.getcwd()
    return replace(observations, invocation=replace(observations.invocation, is_elsewhere=is_elsewhere))


def replay(path: Path, strict: object = None) -> tuple[Report, Files]:
    """Return the report and its rendered files. `strict` replaces the run's own setting, unless that was an acceptance.

    The rules trust what nodes report, so an edited file can raise any error. Everything is rendered here, so that this
    happens before a file is written.
    """
    observations = _as_seen_from_here(load(path))
    if strict not in (None, "") and not observations.is_acceptance:
        observations = _with_strictness(observations, parse_boolean("fabric_strict", strict))
    try:
        report: Report = {**build_report(diagnose(observations)), "replayed": True}
        for render in (files := report_files(report)).values():
            render()
    except Exception as error:
        raise SettingsError(
            f"{path} is inconsistent, or has a value that no node reports: {safe_repr(error)}."
        ) from None
    return report, files
