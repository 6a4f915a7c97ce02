"""Observations as a file, so that the diagnosis can be run again without the cluster."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...module_utils._common.codec import decode
from ...module_utils._model.operation import ProblemCause
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.values import read_input_file
from .observations import NodeRecord, Observations

FORMAT_VERSION = 1

_MARK = "railyard_observations"
_MAX_BYTES = 1 << 30


# Release 0.1.0 recorded these facts only in the text of its messages.
_CAUSES_IN_0_1_0: dict[str, ProblemCause] = {
    "the image has no Python 3.8 or later": "no_python",
    "srun is not installed, or not on the path of the login": "no_srun",
}
_GPUS_HANG_IN_0_1_0 = "unknown GPU work (nvidia-smi hangs)"


def _migrated(record: NodeRecord) -> NodeRecord:
    if (problem := record.problem) and not problem.cause:
        cause = next((cause for text, cause in _CAUSES_IN_0_1_0.items() if text in problem.message), None)
        record = replace(record, problem=replace(problem, cause=cause))
    if (snapshot := record.snapshot) and _GPUS_HANG_IN_0_1_0 in snapshot.host.other_work:
        record = replace(record, snapshot=replace(snapshot, host=replace(snapshot.host, gpus_hang=True)))
    return replace(record, gpus_hang=record.gpus_hang or _GPUS_HANG_IN_0_1_0 in record.became_busy)


def as_document(observations: Observations) -> dict[str, Any]:
    return {_MARK: FORMAT_VERSION, "observations": observations}


def load(path: Path) -> Observations:
    """Read saved observations from a file, or from a report directory."""
    path = path / "observations.json" if os.path.isdir(path) else path
    content = read_input_file(path, _MAX_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or _MARK not in document:
        raise SettingsError(f"{path} does not contain saved observations. A run writes them beside report.json.")
    if document[_MARK] != FORMAT_VERSION:
        raise SettingsError(
            f"{path} has format {safe_repr(document[_MARK])}, but this release reads format {FORMAT_VERSION}."
        )
    try:
        observations = decode(Observations, document.get("observations"))
    except ValueError as error:
        raise SettingsError(f"{path} is damaged, at {error}.") from None
    if not observations.records:
        raise SettingsError(f"{path} contains no nodes.")
    return replace(observations, records={name: _migrated(record) for name, record in observations.records.items()})
