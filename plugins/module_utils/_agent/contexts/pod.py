"""The agent in the Kubernetes pod in which the supervisor itself runs."""

from __future__ import annotations

import os
from typing import Any

from ..._common.channel import Child
from .login import ContextError, Login

# Root's supervisor restricts its own PATH after it has imported this module.
_ENVIRONMENT = dict(os.environ)


class Pod(Login):
    """Runs the agent with the container's user, capabilities, limits and variables."""

    def __init__(self, context: dict[str, Any], sources: dict[str, str], start_timeout_s: float) -> None:
        super().__init__(context, sources, start_timeout_s)
        self._is_job_user = True

    def launch(self, argv: list[str]) -> None:
        self.agent = Child(argv, env=_ENVIRONMENT)
        self._enter(self.agent)

    def _start_error(self, error: str) -> ContextError:
        return ContextError("pod", f"the pod did not start Python: {error}")
