"""Parse the variable `fabric_nccl_tests`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...module_utils._common.redaction import redact_argv
from .._common.errors import SettingsError
from .values import parse_arguments, parse_mapping, parse_text

_NAME = "fabric_nccl_tests"


@dataclass(frozen=True)
class NcclTests:
    launcher: str
    binary: str
    options: tuple[str, ...]

    @property
    def by_slurm(self) -> bool:
        return self.launcher.endswith("srun")


def parse_nccl_tests(value: Any, context: str) -> NcclTests:
    parse_mapping(_NAME, value, ("launcher", "binary", "options"))
    if context != "login":
        raise SettingsError(f"{_NAME} starts its own ranks, so fabric_job_context must be login, not {context}.")
    options = tuple(parse_arguments(f"{_NAME}.options", value.get("options") or []))
    if redact_argv(options) != options:
        raise SettingsError(
            f"{_NAME}.options seem to contain a secret, which would be saved with the run. "
            "Set it in fabric_job_env instead, which the ranks also receive."
        )
    launcher, binary = value.get("launcher") or "mpirun", value.get("binary") or "all_reduce_perf"
    return NcclTests(
        parse_text(f"{_NAME}.launcher", launcher, r"(/.*/|/)?(mpirun(\.openmpi)?|srun)", "mpirun or srun, or its path"),
        parse_text(f"{_NAME}.binary", binary, r"/.+|\w[\w.-]*", "the name or the full path of all_reduce_perf"),
        options,
    )
