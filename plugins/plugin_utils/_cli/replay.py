"""`railyard replay`: diagnose a saved validation again."""

from __future__ import annotations

import argparse

from .._config.values import parse_path
from .._report.replay import replay
from .reporting import Reporter


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    path = parse_path("The saved run", options.observations)
    return reporter.conclude(*replay(path, reporter.variables.get("fabric_strict")))
