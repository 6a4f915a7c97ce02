"""The agent in the Slurm step in which the supervisor itself runs."""

from __future__ import annotations

import os
from typing import Any

from ..._common.channel import ChannelError, Child
from ..._observe.slurm import observe_slurm
from .login import ContextError, Login, stub_command

# Root's supervisor restricts its own PATH after it has imported this module.
_ENVIRONMENT = dict(os.environ)


class Step(Login):
    """Runs the agent with the limits and variables that Slurm gave this task."""

    def start(self) -> None:
        try:
            self._agent = Child(stub_command(), env=_ENVIRONMENT)
            self._enter(self._agent, self._context["environment"], self._context["user"] is not None)
        except (OSError, ChannelError) as error:
            raise ContextError("srun", f"the step did not start Python: {error}") from None

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        slurm = observe_slurm(os.environ["SLURMD_NODENAME"], self._context["srun"]["configuration"])
        return {**super().observe(arguments, timeout_s), "slurm": slurm}
