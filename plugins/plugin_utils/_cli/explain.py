"""`railyard explain`: find in a job's logs why it died."""

from __future__ import annotations

import argparse

from .._config.values import parse_path
from .._explain.explain import explain
from .invocation import invocation
from .reporting import Reporter


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    return reporter.conclude(explain([parse_path("A log", log) for log in options.logs], invocation(options)))
