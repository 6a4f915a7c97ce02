"""The agent in a Slurm step on this node, which a login of the job's user starts."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from typing import Any

from ..._common.channel import ChannelError, Child
from ..._common.children import family_of
from ..._model.operation import OBSERVE, Operation
from .login import ContextError, Login, enter, log_in, stub_command

_QUEUED = re.compile(r"queued and waiting|nodes are busy|node not available|Immediate execution", re.IGNORECASE)
_EXIT_S = 30


class StepError(ContextError):
    kind = "srun"


class UnavailableError(ContextError):
    """Slurm would run the job, but not now."""

    kind = "unavailable"


class Srun(Login):
    """`context["srun"]` has the arguments of submit.py, with srun's `options` in place of its whole command line."""

    _submitted: dict[str, Any] | None = None

    def start(self, sources: dict[str, str], timeout_s: float) -> None:
        order, user, command = self._context["srun"], self._context["user"], stub_command()
        try:
            self._agent = log_in(user, command)
            self._agent.load(
                sources, "_agent.contexts.submit", {**order, "argv": [*order["options"], *command]}, timeout_s
            )
            self._submitted = submitted = self._agent.receive(timeout_s)
            if not submitted:
                raise StepError("srun is not installed, or not on the login's PATH", "no_srun")
            enter(self._agent, self._context["environment"], user is not None, sources, timeout_s, submitted["carried"])
        except (OSError, ChannelError) as error:
            raise self._refusal(self._agent, str(error)) from None

    def _refusal(self, srun: Child | None, error: str) -> ContextError:
        said = " ".join(srun.output) if srun else ""
        if self._submitted and not self._context["slurm_job"] and _QUEUED.search(said) and "been allocated" not in said:
            node, state = self._submitted["slurm"]["node"], self._submitted["state"].replace(", none", "")
            return UnavailableError(f"Slurm did not grant {node} in time" + (f" ({state})" if state else ""))
        return StepError(error)

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        job = self.ask(OBSERVE, arguments, timeout_s)
        if (hostname := job["names"]["hostname"]) != os.uname().nodename:
            raise StepError(f"Slurm started it on {hostname}, and this node is {os.uname().nodename}")
        return {"job": job, "slurm": self._submitted and self._submitted["slurm"]}

    def ask(self, operation: Operation, arguments: dict[str, Any], timeout_s: float) -> Any:
        try:
            return super().ask(operation, arguments, timeout_s)
        except ChannelError as error:
            raise StepError(f"the step stopped during {operation.name}: {error}") from None

    def end(self) -> None:
        """An srun that is killed leaves its allocation behind. One that is asked to end gives it back."""
        super().end()
        if not (self._agent and self._submitted) or self._agent.process.poll() is not None:
            return
        # The job's login has named the process, and this may be root.
        if self._submitted["pid"] in family_of(self._agent.process.pid):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.kill(self._submitted["pid"], signal.SIGTERM)
                self._agent.process.wait(_EXIT_S)
