"""The agent inside the job's own container, with a second one in the login that starts the container."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from typing import Any

from ..._common.channel import STUB, ChannelError, Child
from ..._model.operation import OBSERVE, Operation
from ..._model.soak import COLLECT_STREAMS, READ_STREAMS, START_STREAMS
from ..._model.traffic import COLLECT_FLOWS, COLLECT_PATHS, LISTEN, START_FLOWS, START_PATHS
from .login import PYTHON_FLAGS, ContextError, Login, call_agents, log_in

_NO_PYTHON = "the image has no Python 3.8 or later"

_VERSION_CHECK = f'import sys;sys.version_info<(3,8) and sys.exit("{_NO_PYTHON}");'
_NOT_FOUND = re.compile(rf"executable file.* not found|exec.*no such file|{_NO_PYTHON}", re.IGNORECASE)
_EXIT_S = 30
# These may need the host's RDMA tools. All others run in the container alone.
_RETURN_LISTS = (COLLECT_FLOWS, READ_STREAMS, COLLECT_STREAMS)
_IN_BOTH = (LISTEN, START_PATHS, COLLECT_PATHS, START_FLOWS, START_STREAMS, *_RETURN_LISTS)


class Container(Login):
    """Runs one agent in the container and one in the host login.

    Images often lack pyverbs and perftest, so requests marked `from_outside` go to the login's agent.
    """

    _inside: Child | None = None
    _name = ""

    def start(self) -> None:
        super().start()
        pythons = self._context["container"]["pythons"]
        for python in pythons:
            try:
                return self._run(python)
            except (OSError, ChannelError) as error:
                output = " ".join(self._inside.output) if self._inside else ""
                self._remove()
                if not _NOT_FOUND.search(output):
                    raise ContextError("container", str(error)) from None
        raise ContextError("container", f"{_NO_PYTHON} (tried {', '.join(pythons)})", "no_python")

    def _run(self, python: str) -> None:
        container, self._name = self._context["container"], f"railyard-{os.urandom(6).hex()}"
        # Override the image's entry point, since it may be the training job.
        options = ["--rm", "--interactive", "--pull=never", f"--name={self._name}", f"--entrypoint={python}"]
        argv = [container["runtime"], "run", *options, *container["options"], container["image"], *PYTHON_FLAGS]
        self._inside = log_in(self._context["user"], [*argv, _VERSION_CHECK + STUB])
        self._enter(self._inside, self._context["environment"], exempt=True)

    def observe(self, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        job, outside = call_agents(OBSERVE, [(self._inside, arguments), (self._agent, {"pythons": []})], timeout_s)
        return {"job": job, "outside": outside}

    def call(self, operation: Operation, arguments: dict[str, Any], timeout_s: float) -> Any:
        if operation not in _IN_BOTH:
            return call_agents(operation, [(self._inside, arguments)], timeout_s)[0]
        inside, outside = _split_arguments(operation, arguments)
        responses = call_agents(operation, [(self._inside, inside), (self._agent, outside)], timeout_s)
        return _merge_responses(operation, *responses)

    def _remove(self) -> None:
        """Stop the container by closing the agent's stdin, and remove it by force if it does not exit."""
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

    def stop(self) -> None:
        self._remove()
        super().stop()


def _split_arguments(operation: Operation, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a request's arguments into those for the container and those for the host login."""
    if operation == LISTEN:
        return arguments, {**arguments, "rdma_cm": [], "backends": []}
    if operation == START_PATHS:
        paths = arguments["paths"]
        inside = [{**path, "verbs": None} if path["from_outside"] else path for path in paths]
        outside = [{**path, "tcp_port": None, "rdma_cm_port": None} for path in paths if path["from_outside"]]
        in_container, on_host = _split_tests(arguments, "losses")
        return {**in_container, "paths": inside}, {**on_host, "paths": outside, "calls": []}
    return _split_tests(arguments, "flows") if "flows" in arguments else (arguments, arguments)


def _split_tests(arguments: dict[str, Any], key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    inside, outside = ([test for test in arguments[key] if test["from_outside"] is side] for side in (False, True))
    return {**arguments, key: inside}, {**arguments, key: outside}


def _merge_responses(operation: Operation, inside: Any, outside: Any) -> Any:
    """Merge the responses of the container and the host login into one."""
    if operation == LISTEN:
        return {**inside, "outside_ports": outside["tcp_ports"]}
    if operation in _RETURN_LISTS:
        return inside + outside
    if operation == COLLECT_PATHS:
        # These are JSON, in which the field `problems` has its stored name.
        problems = {(problem["peer"], problem["rail"]): problem for problem in inside["troubles"]}
        for problem in outside["troubles"]:
            problems.setdefault((problem["peer"], problem["rail"]), problem)["failures"].update(problem["failures"])
        merged = {"troubles": list(problems.values()), "losses": inside["losses"] + outside["losses"]}
        return {**inside, **merged, "outside_lookups": outside["lookups"]}
    return inside
