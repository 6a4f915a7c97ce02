"""`railyard inspect`: find why a running job hangs."""

from __future__ import annotations

import argparse

from .._engine.driver import job_check
from .._launch.report import build_report
from .live import LiveRun
from .reporting import Reporter


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    live = LiveRun("inspect", options, reporter)
    return reporter.conclude(build_report(job_check(live.store, live.observe_and_probe())))
