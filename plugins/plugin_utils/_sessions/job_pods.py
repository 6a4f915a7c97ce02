"""Inspect a job inside its own pods, over one `kubectl exec` to each that lasts for the run.

A supervisor that detached would be adopted by the container's first process. That is often the job's launcher or a
rank, which does not reap it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from .._cluster.observations import Invocation, Observations
from .._config.pod import PodConfig
from .._config.settings import parse_shared_settings, timeouts_of
from .._engine.client import POD, RECORD, NodeClient
from .._engine.driver import execute_round, job_check, plan_next_round
from .._engine.store import Store
from .._launch.pod_inspection import pod_report
from .._pods.job_pods import JobPods
from .._pods.kubectl import Kubectl
from .._report.model import Report
from .ssh import SshTransport, Target


class _PodSessions(SshTransport):
    def __init__(self, job: JobPods, python: str | None) -> None:
        self.views = {pod.name: pod.view for pod in job.pods if pod.is_running}
        self._kubectl = Kubectl(job.access)
        super().__init__(dict.fromkeys(self.views, Target(None)), python=python)

    def command_line(self, host: str) -> list[str]:
        return self._kubectl.exec_argv(self.views[host], self._script)


def inspect_pods(
    job: JobPods,
    variables: Mapping[str, Any],
    invocation: Invocation,
    to_validate: Invocation,
    progress: Callable[[str], None] = lambda _title: None,
) -> Report:
    """Return the report. Each pod that runs takes the place of a node, since a node may have several."""
    timeouts = timeouts_of(variables)
    variables = {**variables, "fabric_job_context": "login", "fabric_job_user": None, "fabric_topology": None}
    (settings,) = parse_shared_settings(variables, [""], timeouts).values()
    settings, store = replace(settings, pod=PodConfig("Pod", "", job.access)), Store()
    sessions = _PodSessions(job, settings.job_python)
    hosts = list(sessions.views)
    store.put_many(POD, {host: (view, None) for host, view in sessions.views.items()})
    client = NodeClient(sessions, store, len(hosts), forks=len(hosts))

    def observations() -> Observations:
        return Observations(store.get_many(RECORD, hosts), invocation=invocation)

    # After Ctrl-C the sessions end first, so that no thread is left waiting for one.
    with ThreadPoolExecutor(len(hosts) or 1) as pool, contextlib.closing(sessions):
        progress("Observe the pods")
        list(pool.map(lambda host: client.observe(host, settings, variables), hosts))
        after = None
        while hosts and (planned := plan_next_round("inspect", store, observations(), after)):
            after = planned.name
            progress(planned.title)
            list(pool.map(functools.partial(execute_round, client), hosts))
    return pod_report(job, job_check(store, observations()), to_validate)
