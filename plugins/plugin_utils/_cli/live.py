"""Run the engine's rounds on the nodes, all at the same time."""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from .._catalogue import CATALOGUE
from .._cluster.observations import Observations
from .._config.pod import KubeAccess, job_manifest
from .._config.settings import Settings, parse_shared_settings, timeouts_of
from .._config.srun import step_options
from .._config.values import parse_text
from .._config.waivers import refuse_unknown_codes
from .._engine.client import RECORD, NodeClient
from .._engine.driver import Workflow, execute_round, plan_next_round
from .._engine.store import Store
from .._report.files import set_aside_report
from .._sessions.kubectl_exec import AT_ONCE, ExecTransport
from .._sessions.probe_pods import ProbePods
from .._sessions.srun import RunCutShortError, SrunTransport
from .._sessions.ssh import SshTransport
from .._validation.checks.registry import refuse_unknown_checks
from .invocation import invocation
from .nodes import Nodes, job_variables, select_nodes
from .reporting import Reporter
from .workers import Workers


def _optional_text(variables: dict[str, Any], name: str, pattern: str, expected: str) -> str | None:
    return parse_text(name, variables[name], pattern, expected) if variables.get(name) else None


def login_user(variables: dict[str, Any]) -> str | None:
    return _optional_text(variables, "ansible_user", r"\w[\w.@$\\-]*", "a user name")


def node_python(variables: dict[str, Any]) -> str | None:
    """Return the Python that the user has chosen for the probes."""
    python = _optional_text(variables, "ansible_python_interpreter", r".+", "the path of a Python")
    return None if python and python.startswith("auto") else python


class LiveRun:
    """A validation, a preflight or an inspection. Making one checks all input, and contacts no node."""

    def __init__(
        self, workflow: Workflow, options: argparse.Namespace, reporter: Reporter, nodes: Nodes | None = None
    ) -> None:
        set_aside_report(reporter.publisher.directory)
        self._workflow, self._options, self._console = workflow, options, reporter.console
        self.nodes, self.store = nodes or select_nodes(options, login_user(reporter.variables)), Store()
        self.hosts = list(self.nodes.targets)
        self._invocation = invocation(options, self.nodes)
        self._variables = dict(reporter.variables)
        if workflow == "inspect":
            # A new container or Slurm job would not see the job's processes, or would wait for the job to end.
            self._variables["fabric_job_context"] = "login"
        elif self.nodes.job:
            self._variables = job_variables(self.nodes.job, self._variables, self._console.warn)
        timeouts = timeouts_of(self._variables)
        self._settings = parse_shared_settings(self._variables, self.hosts, timeouts)
        refuse_unknown_codes(self._settings[self.hosts[0]].waivers, CATALOGUE)
        refuse_unknown_checks(self._settings[self.hosts[0]])

    @contextlib.contextmanager
    def _probe_pods(self, settings: Settings, access: KubeAccess) -> Iterator[ProbePods]:
        pods = ProbePods(self.store, access, settings.job_python)
        try:
            nodes = dict(zip(self.hosts, self.hosts, strict=True))
            progress = functools.partial(self._console.progress, "Start the probe pods", total=len(nodes))
            pods.start(job_manifest(self._variables), nodes, settings, progress)
            yield pods
        finally:
            self._console.progress("Delete the probe pods")
            if warning := pods.close():
                self._console.warn(warning)

    @contextlib.contextmanager
    def _transport(self) -> Iterator[SshTransport | SrunTransport | ProbePods]:
        python, settings = node_python(self._variables), self._settings[self.hosts[0]]
        if settings.pod:
            with self._probe_pods(settings, settings.pod.access) as pods:
                yield pods
            return
        if not self.nodes.job:
            with contextlib.closing(SshTransport(self.nodes.targets, self._options.ssh_config, python)) as ssh:
                yield ssh
            return
        options = step_options(self._variables.get("fabric_job_srun_options"))
        with contextlib.closing(SrunTransport(self.nodes.job, self.hosts, options, python)) as srun:
            self._console.progress("Start a Slurm step")
            srun.start(settings.timeouts.startup_s)
            yield srun

    def _on_every_node(self, workers: Workers, title: str, action: Callable[[str], object]) -> None:
        workers.run(action, lambda waiting: self._console.progress(title, waiting, len(self.hosts)))

    def _observations(self) -> Observations:
        job = self.nodes.job.id if self.nodes.job and self._workflow == "preflight" else ""
        return Observations(self.store.get_many(RECORD, self.hosts), invocation=self._invocation, slurm_job=job)

    def _plan_round(self, after: str | None) -> tuple[str, str] | None:
        """Plan the next round, and return its name and title."""
        planned = plan_next_round(self._workflow, self.store, self._observations(), after)
        names = (planned.name, planned.title) if planned else None
        # The round's diagnosis is large, and has cycles. It is young, so the records need not be searched again.
        del planned
        gc.collect(generation=1)
        return names

    def observe_and_probe(self, stops_before: Callable[[str, Observations], bool] | None = None) -> Observations:
        """Run every round, and return what the nodes have reported. No probe is left, however this ends.

        `stops_before` gets the name of each round and the results so far, and may end the run there.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(RunCutShortError))
            stack.callback(self._console.clear_progress)
            workers = stack.enter_context(contextlib.closing(Workers(self.hosts)))
            transport = stack.enter_context(self._transport())
            is_exec = isinstance(transport, ExecTransport)
            client = NodeClient(transport, self.store, len(self.hosts), forks=AT_ONCE if is_exec else len(self.hosts))

            def observe(host: str) -> None:
                problem = client.observe(host, self._settings[host], self._variables).problem
                if problem and problem.cause == "needs_root" and transport.become_root(host):
                    client.observe(host, self._settings[host], self._variables)

            self._on_every_node(workers, "Observe the nodes", observe)
            name = None
            while planned := self._plan_round(after=name):
                name, title = planned
                if stops_before and stops_before(name, self._observations()):
                    return self._observations()
                self._on_every_node(workers, title, lambda host: execute_round(client, host))
            self._on_every_node(workers, "Stop the probes", lambda host: execute_round(client, host))
        return self._observations()
