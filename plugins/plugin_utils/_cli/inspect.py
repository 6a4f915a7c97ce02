"""`railyard inspect`: find why a running job hangs."""

from __future__ import annotations

import argparse

from .._engine.driver import job_check
from .._launch.report import build_report
from .._report.files import set_aside_report
from .._report.model import Report
from .._sessions.job_pods import inspect_pods
from .invocation import invocation
from .live import LiveRun
from .nodes import Nodes, selected_pods
from .reporting import Reporter


def _in_pods(options: argparse.Namespace, reporter: Reporter) -> Report:
    set_aside_report(reporter.publisher.directory)
    job, console = selected_pods(options, reporter.variables), reporter.console
    try:
        return inspect_pods(
            job, reporter.variables, invocation(options, Nodes({})), invocation(options), console.progress
        )
    finally:
        console.clear_progress()


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    if options.pods is not None:
        return reporter.conclude(_in_pods(options, reporter))
    live = LiveRun("inspect", options, reporter)
    return reporter.conclude(build_report(job_check(live.store, live.observe_and_probe())))
