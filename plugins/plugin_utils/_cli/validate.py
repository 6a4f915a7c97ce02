"""`railyard validate`: test the nodes and the fabric."""

from __future__ import annotations

import argparse
from typing import cast

from ...module_utils._delegate.history import serve
from .._config.history import parse_history_config
from .._engine.finish import REPORT, finish_validation
from .._history.store import HistoryStore
from .._report.files import report_files
from .._report.model import Report
from .live import LiveRun
from .reporting import Reporter


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    given = {"fabric_load": options.load, "fabric_depth": options.depth}
    reporter.variables |= {name: value for name, value in given.items() if value}
    live = LiveRun("validate", options, reporter)
    config = parse_history_config(reporter.variables)
    history = HistoryStore(config, serve) if config else None
    finish_validation(live.observe_and_probe(), live.store, reporter.publisher, history)
    report = cast(Report, live.store.get(REPORT))
    return reporter.console.conclude(report["verdict"], report_files(report)["report.json"]() if options.json else "")
