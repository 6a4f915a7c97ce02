"""What the role health_check stores on a node, and where its programs are."""

from __future__ import annotations

from dataclasses import dataclass

from ..._model.reference import NodeReference

ROLE = "health_check"


@dataclass(frozen=True)
class HealthCheckSettings:
    reference: NodeReference | None
    """None if no validation has found the node fit yet."""
    max_out: int
    """How many nodes Railyard may have drained at one time."""
    resume: bool
    slurm_bin: str
