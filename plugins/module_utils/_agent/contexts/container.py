"""The agent inside the job's own container, with a second one in the login that starts the container."""

from __future__ import annotations

import contextlib
import re
import secrets
import subprocess
from typing import Any

from ..._common.channel import STUB, ChannelError, Child
from ..._model.operation import OBSERVE, Operation
from ..._model.traffic import COLLECT_FLOWS, COLLECT_PATHS, LISTEN, START_FLOWS, START_PATHS
from .login import FLAGS, ContextError, Login, ask_each, enter, log_in

_NO_PYTHON = "the image has no Python 3.8 or later"

_NEW_ENOUGH = f'import sys;sys.version_info<(3,8) and sys.exit("{_NO_PYTHON}");'
_NOT_FOUND = re.compile(rf"executable file.* not found|exec.*no such file|{_NO_PYTHON}", re.IGNORECASE)
_EXIT_S = 30
# These may need the host's RDMA tools. All others run in the container alone.
_IN_BOTH = (LISTEN, START_PATHS, COLLECT_PATHS, START_FLOWS, COLLECT_FLOWS)


class ContainerError(ContextError):
    kind = "container"


class Container(Login):
    """An image often lacks pyverbs and perftest, so orders marked `from_outside` go to the login's agent."""

    _inside: Child | None = None
    _name = ""

    def start(self, sources: dict[str, str], timeout_s: float) -> None:
        super().start(sources, timeout_s)
        pythons = self._context["container"]["pythons"]
        for python in pythons:
            try:
                return self._run(python, sources, timeout_s)
            except (OSError, ChannelError) as error:
                said = " ".join(self._inside.output) if self._inside else ""
                self._remove()
                if not _NOT_FOUND.search(said):
                    raise ContainerError(str(error)) from None
        raise ContainerError(f"{_NO_PYTHON}, as {' or '.join(pythons)}", "no_python")

    def _run(self, python: str, sources: dict[str, str], timeout_s: float) -> None:
        container, self._name = self._context["container"], f"railyard-{secrets.token_hex(6)}"
        # The image's own entry point is left out, since it may be the training job.
        ours = ["--rm", "--interactive", "--pull=never", f"--name={self._name}", f"--entrypoint={python}"]
        argv = [container["runtime"], "run", *ours, *container["options"], container["image"], *FLAGS]
        self._inside = log_in(self._context["user"], [*argv, _NEW_ENOUGH + STUB])
        enter(self._inside, self._context["environment"], True, sources, timeout_s)

    def _both(
        self, operation: Operation, inside: dict[str, Any], outside: dict[str, Any], timeout_s: float
    ) -> list[Any]:
        return ask_each(operation, [(self._inside, inside), (self._agent, outside)], timeout_s)

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        return dict(zip(("job", "outside"), self._both(OBSERVE, arguments, {"pythons": []}, timeout_s)))

    def ask(self, operation: Operation, arguments: dict[str, Any], timeout_s: float) -> Any:
        if operation not in _IN_BOTH:
            return ask_each(operation, [(self._inside, arguments)], timeout_s)[0]
        own, borrowed = self._both(operation, *divide(operation, arguments), timeout_s)
        return combine(operation, own, borrowed)

    def _remove(self) -> None:
        """The end of its input ends the agent, and with it the container."""
        inside, self._inside = self._inside, None
        if not inside:
            return
        with contextlib.suppress(OSError):
            inside.process.stdin.close()
        try:
            inside.process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            remove = [self._context["container"]["runtime"], "rm", "--force", self._name]
            with contextlib.suppress(OSError, ContextError, subprocess.TimeoutExpired):
                log_in(self._context["user"], remove).process.wait(_EXIT_S)

    def end(self) -> None:
        self._remove()
        super().end()


def divide(operation: Operation, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """An order's parts for the container and for the login."""
    if operation == LISTEN:
        return arguments, {**arguments, "rdma_cm": [], "backends": []}
    if operation == START_PATHS:
        own = [{**path, "verbs": None} if path["from_outside"] else path for path in arguments["paths"]]
        borrowed = [
            {**path, "tcp_port": None, "rdma_cm_port": None} for path in arguments["paths"] if path["from_outside"]
        ]
        return {**arguments, "paths": own}, {**arguments, "paths": borrowed, "calls": []}
    if operation == START_FLOWS:
        own, borrowed = (
            [flow for flow in arguments["flows"] if flow["from_outside"] is side] for side in (False, True)
        )
        return {**arguments, "flows": own}, {**arguments, "flows": borrowed}
    return arguments, arguments


def combine(operation: Operation, own: Any, borrowed: Any) -> Any:
    if operation == LISTEN:
        return {**own, "outside_ports": borrowed["tcp_ports"]}
    if operation == COLLECT_FLOWS:
        return own + borrowed
    if operation == COLLECT_PATHS:
        troubles = {(trouble["peer"], trouble["rail"]): trouble for trouble in own["troubles"]}
        for trouble in borrowed["troubles"]:
            troubles.setdefault((trouble["peer"], trouble["rail"]), trouble)["failures"].update(trouble["failures"])
        return {**own, "troubles": list(troubles.values()), "outside_lookups": borrowed["lookups"]}
    return own
