"""Why a node has dropped out of the one Slurm step in which the command runs its probes."""

from __future__ import annotations

from typing import NamedTuple

from ....module_utils._model.operation import ProblemCause


class StepFailure(NamedTuple):
    """In both texts, {node} stands for the node."""

    summary: str
    fix: str


STEP_FAILURES: dict[ProblemCause | None, StepFailure] = {
    "launch_failed": StepFailure(
        "Slurm cannot start a task on {node}, although it has given the node to the job.",
        "Have the administrator check that {node} is up and that slurmd runs there. slurmd's log says why it refuses.",
    ),
    "node_lost": StepFailure(
        "{node} stopped answering during the run: it has frozen, crashed or lost its management network.",
        "Have the administrator drain {node}, and read its console and kernel log.",
    ),
    "probe_ended": StepFailure(
        "The probe on {node} was killed or crashed during the run.",
        "Have the administrator look on {node} for what ended it, such as the kernel's out-of-memory killer.",
    ),
    "no_python": StepFailure(
        "{node} has no working Python 3.8 or later where the run looked for one.",
        "Install python3 on {node}, or give the path of one that is there with -e ansible_python_interpreter=PATH.",
    ),
}
