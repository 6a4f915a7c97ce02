"""`railyard preflight`: check a job's launch, and perhaps run it."""

from __future__ import annotations

import argparse
import os
import resource
import shlex
import shutil
import signal
from typing import Any, NoReturn

from ...module_utils._observe.environment import is_inherited_by_step, is_nccl_variable
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.values import parse_environment, parse_path
from .._engine.driver import LAUNCH, job_check
from .._launch.reading.fabric_launch import read_launch
from .._launch.report import build_report
from .console import EXIT_STATUS
from .live import LiveRun
from .reporting import Reporter


def _launch(options: argparse.Namespace, variables: dict[str, Any]) -> Any:
    """Return the job as `fabric_launch` would have it."""
    # Quoting would make a leading assignment the name of a program.
    command = ["env", *options.command] if options.command and "=" in options.command[0] else options.command
    given = [item for item in (options.script, shlex.join(command), variables.get("fabric_launch")) if item]
    if len(given) != 1:
        raise SettingsError("Give one of a script, a command after `--`, and -e fabric_launch.")
    if options.then_run and not options.command:
        raise SettingsError("--then-run needs the command after `--`.")
    if options.then_run and not shutil.which(options.command[0]):
        name, equals, _value = options.command[0].partition("=")
        hint = " Put `env` before the variables." if equals else ""
        raise SettingsError(f"{safe_repr(name)} is not a program on PATH, so --then-run cannot start it.{hint}")
    if options.script and not os.path.exists(parse_path("The script", options.script)):
        raise SettingsError(f"There is no script {options.script}. Put `--` before a command.")
    return given[0]


def _inherited_variables() -> dict[str, str]:
    """Return the variables of this shell that may decide how a job starts. Slurm sets its own anew for each task."""
    return {
        name: value
        for name, value in os.environ.items()
        if is_nccl_variable(name) or not (name.startswith("SLURM") or is_inherited_by_step(name))
    }


def _execute(argv: list[str], open_files: tuple[int, int]) -> NoReturn:
    """Replace this process with the command, which gets the limits and signals that the shell would have given it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        raise SettingsError(f"Cannot start {argv[0]}: {error.strerror}.") from None


def run(options: argparse.Namespace) -> int:
    reporter, open_files = Reporter(options), resource.getrlimit(resource.RLIMIT_NOFILE)
    launch = _launch(options, reporter.variables)
    live = LiveRun("preflight", options, reporter)
    environment = parse_environment("fabric_job_env", reporter.variables.get("fabric_job_env") or {})
    if options.then_run or live.nodes.job:
        environment = _inherited_variables() | environment
    live.store.put(LAUNCH, "", read_launch(dict.fromkeys(live.hosts, launch), dict.fromkeys(live.hosts, environment)))
    status = reporter.conclude(build_report(job_check(live.store, live.observe_and_probe())))
    if options.then_run and status != EXIT_STATUS["fail"]:
        _execute(options.command, open_files)
    return status
