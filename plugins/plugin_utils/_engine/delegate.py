"""Serve the history and the scheduler hooks on the controller, or on the host that the variables name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ...module_utils._common.codec import decode
from ...module_utils._delegate import history
from ...module_utils._delegate.scheduler.serve import serve
from ...module_utils._delegate.services import Service
from ...module_utils._model.scheduler import SchedulerRequest, SchedulerResponse
from .._cluster.observations import Observations
from .._common.errors import SettingsError
from .._config.history import HistoryConfig
from .._config.scheduler import SchedulerConfig
from .._history.store import HistoryStore
from .._report.model import Report
from .._scheduler.hooks import HookResult, run_hooks
from .._scheduler.names import identify_hosts
from .._validation.run import diagnose

Delegate = Callable[[Service, Any], tuple[Any, str | None]]
"""Sends a request to a service on another host. It returns the response as JSON data, or else the error."""


def open_history(config: HistoryConfig, delegate: Delegate, dry_run: bool = False) -> HistoryStore:
    def on_delegate(request: history.HistoryRequest) -> history.HistoryResponse:
        response, error = delegate("history", request)
        return response if error is None else {"error": error}

    return HistoryStore(config, on_delegate if config.host else history.serve, dry_run)


def update_scheduler(
    hooks: SchedulerConfig,
    observations: Observations,
    report: Report,
    read_variables: Callable[[str, Iterable[str]], Mapping[str, Any]],
    delegate: Delegate,
    dry_run: bool = False,
) -> HookResult:
    """Drain or resume nodes. `read_variables` returns those of the names that a host sets."""

    def on_delegate(request: SchedulerRequest) -> SchedulerResponse:
        response, error = delegate("scheduler", request)
        return decode(SchedulerResponse, response) if error is None else SchedulerResponse(error=error)

    try:
        identities = identify_hosts(hooks, observations, read_variables)
        send = on_delegate if hooks.host else serve
        return run_hooks(hooks, diagnose(observations), report, identities, send, dry_run)
    except SettingsError as error:
        return HookResult(error=str(error))
