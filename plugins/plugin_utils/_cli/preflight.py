"""`railyard preflight`: check a job's launch, and perhaps run it."""

from __future__ import annotations

import argparse
import os
import shlex
from typing import Any

from .._common.errors import SettingsError
from .._config.values import parse_environment, parse_path
from .._engine.driver import LAUNCH, job_check
from .._launch.reading.fabric_launch import read_launch
from .._launch.report import build_report
from .live import LiveRun
from .reporting import Reporter


def _launch(options: argparse.Namespace, variables: dict[str, Any]) -> Any:
    """Return the job as `fabric_launch` would have it."""
    given = [item for item in (options.script, shlex.join(options.command), variables.get("fabric_launch")) if item]
    if len(given) != 1:
        raise SettingsError("Give one of a script, a command after `--`, and -e fabric_launch.")
    if options.then_run and not options.command:
        raise SettingsError("--then-run needs the command after `--`.")
    if options.script and not os.path.exists(parse_path("The script", options.script)):
        raise SettingsError(f"There is no script {options.script}. Put `--` before a command.")
    return given[0]


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    launch = _launch(options, reporter.variables)
    live = LiveRun("preflight", options, reporter)
    environment = parse_environment("fabric_job_env", reporter.variables.get("fabric_job_env") or {})
    live.store.put(LAUNCH, "", read_launch(dict.fromkeys(live.hosts, launch), dict.fromkeys(live.hosts, environment)))
    status = reporter.conclude(build_report(job_check(live.store, live.observe_and_probe())))
    if options.then_run and not status:
        os.execvp(options.command[0], options.command)
    return status
