"""The report of a saved run, by this release's rules."""

from __future__ import annotations

from pathlib import Path

from .._cluster.saved import load
from .._cluster.values import SettingsError, described
from .._diagnose.diagnosis import Diagnosis
from .report import Report, build_report


def replay(path: Path) -> Report:
    observations = load(path)
    try:
        return {**build_report(Diagnosis(observations)), "replayed": True}
    except (LookupError, ValueError) as error:
        raise SettingsError(
            f"{path} contradicts itself, or has a value that no node gives: {described(error)}."
        ) from None
