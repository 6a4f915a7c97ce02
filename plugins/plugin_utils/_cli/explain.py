"""`railyard explain`: find in a job's logs why it died."""

from __future__ import annotations

import argparse

from .._common.errors import SettingsError
from .._config.values import parse_path
from .._explain.explain import explain
from .._explain.pods import explain_pods
from .._pods.job_pods import find_pods
from .invocation import invocation
from .reporting import Reporter


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    if bool(options.logs) == (options.pods is not None):
        raise SettingsError("Give either the job's logs, or the labels of its pods with --pods.")
    if not options.logs:
        return reporter.conclude(
            explain_pods(find_pods("--pods", options.pods, reporter.variables), invocation(options))
        )
    return reporter.conclude(explain([parse_path("A log", log) for log in options.logs], invocation(options)))
