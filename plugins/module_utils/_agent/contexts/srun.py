"""The agent in a Slurm step on this node, which a login of the job's user starts."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from typing import Any

from ..._common.channel import ChannelError
from ..._common.children import process_tree
from ..._model.operation import OBSERVE, Operation
from .login import ContextError, Login, log_in, stub_command

_QUEUED = re.compile(r"queued and waiting|nodes are busy|node not available|Immediate execution", re.IGNORECASE)
_EXIT_S = 30


class Srun(Login):
    """Runs the agent in a Slurm step.

    `context["srun"]` has the arguments for submit.py, with srun's `options` instead of its whole command line.
    """

    _submitted: dict[str, Any] | None = None

    def start(self) -> None:
        settings, user, command = self._context["srun"], self._context["user"], stub_command()
        arguments = {**settings, "argv": [*settings["options"], *command]}
        try:
            self._agent = log_in(user, command)
            self._agent.load(self._sources, "_agent.contexts.submit", arguments, self._start_timeout_s)
            self._submitted = submitted = self._agent.receive(self._start_timeout_s)
            if not submitted:
                raise ContextError("srun", "srun is not installed, or not on the login's PATH", "no_srun")
            self._enter(self._agent, self._context["environment"], user is not None, submitted["limits"])
        except (OSError, ChannelError) as error:
            raise self._start_error(str(error)) from None

    def _start_error(self, error: str) -> ContextError:
        output = " ".join(self._agent.output) if self._agent else ""
        is_queued = _QUEUED.search(output) and "been allocated" not in output
        if is_queued and self._submitted and not self._context["slurm_job"]:
            node, state = self._submitted["slurm"]["node"], self._submitted["state"].replace(", none", "")
            # Slurm accepted the job but cannot start it now.
            message = f"Slurm did not grant {node} in time" + (f" ({state})" if state else "")
            return ContextError("unavailable", message)
        return ContextError("srun", error)

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        job = self.call(OBSERVE, arguments, timeout_s)
        if (hostname := job["names"]["hostname"]) != os.uname().nodename:
            raise ContextError("srun", f"Slurm started it on {hostname}, and this node is {os.uname().nodename}")
        return {"job": job, "slurm": self._submitted and self._submitted["slurm"]}

    def call(self, operation: Operation, arguments: dict[str, Any], timeout_s: float) -> Any:
        try:
            return super().call(operation, arguments, timeout_s)
        except ChannelError as error:
            raise ContextError("srun", f"the step stopped during {operation.name}: {error}") from None

    def stop(self) -> None:
        """Stop the step with SIGTERM if needed.

        That releases the allocation, which a killed srun would leave behind.
        """
        super().stop()
        if not (self._agent and self._submitted) or self._agent.process.poll() is not None:
            return
        # Verify the pid: it came from the job user's login, and this process may be root.
        if self._submitted["pid"] in process_tree(self._agent.process.pid):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.kill(self._submitted["pid"], signal.SIGTERM)
                self._agent.process.wait(_EXIT_S)
