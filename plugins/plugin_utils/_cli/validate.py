"""`railyard validate`: test the nodes and the fabric."""

from __future__ import annotations

import argparse
from functools import partial
from typing import cast

from .._cluster.observations import Observations
from .._common.errors import RailyardError
from .._config.history import parse_history_config
from .._config.scheduler import parse_scheduler_config
from .._engine.delegate import open_history, update_scheduler
from .._engine.finish import REPORT, finish_validation
from .._report.files import report_files, set_aside_report
from .._report.model import Report
from .._sessions.delegate import call_delegate
from . import gate
from .live import LiveRun
from .nodes import nodes_of_pods
from .reporting import Reporter


def _update_scheduler(reporter: Reporter, ssh_config: str | None, observations: Observations, report: Report) -> str:
    """Drain or resume nodes if the variables ask for that, and return the error if there is one."""
    if (hooks := parse_scheduler_config(reporter.variables)).access.scheduler == "none":
        return ""
    if observations.slurm_job:
        reporter.console.warn("One job's nodes are too few to judge the cluster by, so fabric_scheduler is ignored.")
        return ""
    delegate = partial(call_delegate, hooks.host, ssh_config)
    result = update_scheduler(hooks, observations, report, lambda _host, _names: reporter.variables, delegate)
    reporter.console.display(result.text)
    return result.error


def run(options: argparse.Namespace) -> int:
    reporter = Reporter(options)
    given = {"fabric_load": options.load, "fabric_depth": options.depth}
    reporter.variables |= {name: value for name, value in given.items() if value}
    if options.pods is not None:
        set_aside_report(reporter.publisher.directory)
    nodes = None if options.pods is None else nodes_of_pods(options, reporter.variables)
    live = LiveRun("validate", options, reporter, nodes)
    config = parse_history_config(reporter.variables)
    history = open_history(config, partial(call_delegate, config.host or "", options.ssh_config)) if config else None
    observations = gate.of_job(live.observe_and_probe(), live.nodes.job, reporter.variables)
    finish_validation(observations, live.store, reporter.publisher, history)
    report = cast(Report, live.store.get(REPORT))
    error = _update_scheduler(reporter, options.ssh_config, observations, report)
    if live.nodes.job:
        gate.conclude(live.nodes.job, observations, report, reporter.publisher)
    status = reporter.console.conclude(report["verdict"], report_files(report)["report.json"]() if options.json else "")
    if error:
        raise RailyardError(error)
    return status
