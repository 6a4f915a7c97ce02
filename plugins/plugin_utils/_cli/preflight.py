"""`railyard preflight`: check a job's launch, and perhaps run it."""

from __future__ import annotations

import argparse
import os
from typing import Any

from .._common.errors import SettingsError
from .._config.values import parse_path
from .._engine.driver import LAUNCH, job_check
from .._launch.kubernetes.check import check_manifest, is_manifest
from .._launch.reading.fabric_launch import read_launch
from .._launch.real_command import as_text, inherited_variables
from .._launch.report import build_report
from .._report.files import set_aside_report
from .invocation import of_manifest
from .live import LiveRun
from .real_check import given_environment
from .reporting import Reporter
from .then_run import check_and_run


def _launch(options: argparse.Namespace, variables: dict[str, Any]) -> Any:
    """Return the job as `fabric_launch` would have it."""
    given = [item for item in (options.script, as_text(options.command), variables.get("fabric_launch")) if item]
    if given[1:] or not (given or variables.get("fabric_job_context") == "pod"):
        raise SettingsError(
            "Give one of a script, a command after `--`, and -e fabric_launch. A script may be a manifest."
        )
    if options.then_run and not options.command:
        raise SettingsError("--then-run needs the command after `--`.")
    if options.script and not os.path.exists(parse_path("The script", options.script)):
        raise SettingsError(f"There is no script {options.script}. Put `--` before a command.")
    if options.script and not os.path.isfile(parse_path("The script", options.script)):
        raise SettingsError(f"A script or a manifest must be a file, and {options.script} is not. Save it to one.")
    return given[0] if given else None


def run(options: argparse.Namespace) -> int:
    if options.pods is not None:
        raise SettingsError(
            "--pods names a job that has started, so use inspect or explain. Preflight reads its manifest."
        )
    reporter = Reporter(options)
    launch, environment = _launch(options, reporter.variables), given_environment(reporter)
    if options.then_run:
        return check_and_run(options, reporter)
    if not options.command and is_manifest(launch, reporter.variables):
        set_aside_report(reporter.publisher.directory)
        if any(value is not None for value in (options.nodes, options.hostfile, options.job)):
            reporter.console.warn(
                "A manifest is checked without its nodes. `railyard validate` tests its pods on them."
            )
        return reporter.conclude(check_manifest(launch, reporter.variables, of_manifest(options)))
    live = LiveRun("preflight", options, reporter)
    if live.nodes.job:
        environment = inherited_variables(os.environ) | environment
    live.store.put(LAUNCH, "", read_launch(dict.fromkeys(live.hosts, launch), dict.fromkeys(live.hosts, environment)))
    return reporter.conclude(build_report(job_check(live.store, live.observe_and_probe())))
