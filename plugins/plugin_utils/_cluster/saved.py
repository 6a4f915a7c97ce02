"""Observations as a file, so that the diagnosis can be run again without the cluster."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ...module_utils._common.codec import decode
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.values import read_named
from .observations import Observations

FORMAT_VERSION = 1

_MARK = "railyard_observations"
_MAX_BYTES = 1 << 30


def as_document(observations: Observations) -> dict[str, Any]:
    return {_MARK: FORMAT_VERSION, "observations": observations}


def load(path: Path) -> Observations:
    path = path / "observations.json" if os.path.isdir(path) else path
    content = read_named(path, _MAX_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not whole JSON: {error}.") from None
    if not isinstance(document, dict) or _MARK not in document:
        raise SettingsError(f"{path} does not hold saved observations. A run writes them beside report.json.")
    if document[_MARK] != FORMAT_VERSION:
        raise SettingsError(
            f"{path} has format {safe_repr(document[_MARK])}, and this release reads format {FORMAT_VERSION}."
        )
    try:
        observations: Observations = decode(Observations, document.get("observations"))
    except ValueError as error:
        raise SettingsError(f"{path} is damaged, at {error}.") from None
    if not observations.records:
        raise SettingsError(f"{path} holds no node.")
    return observations
