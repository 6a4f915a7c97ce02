"""Run the engine's rounds on the nodes, all at the same time."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ...module_utils._common.batch import Batch
from .._catalogue import CATALOGUE
from .._cluster.observations import Observations
from .._common.errors import RailyardError
from .._config.settings import Settings, parse_settings, parse_timeouts
from .._config.srun import step_options
from .._config.values import parse_text
from .._config.waivers import refuse_unknown_codes
from .._engine.client import RECORD, NodeClient
from .._engine.driver import Workflow, execute_round, plan_next_round
from .._engine.store import Store
from .._report.files import set_aside_report
from .._sessions.srun import RunCutShortError, SrunTransport
from .._sessions.ssh import SshTransport
from .._validation.checks.registry import refuse_unknown_checks
from .invocation import invocation
from .nodes import job_variables, select_nodes
from .reporting import Reporter

_REFRESH_S = 0.2


def _optional_text(variables: dict[str, Any], name: str, pattern: str, expected: str) -> str | None:
    return parse_text(name, variables[name], pattern, expected) if variables.get(name) else None


class LiveRun:
    """A validation, a preflight or an inspection. Making one checks all input, and contacts no node."""

    def __init__(self, workflow: Workflow, options: argparse.Namespace, reporter: Reporter) -> None:
        set_aside_report(reporter.publisher.directory)
        self._workflow, self._options, self._console = workflow, options, reporter.console
        user = _optional_text(reporter.variables, "ansible_user", r"\w[\w.@$\\-]*", "a user name")
        self.nodes, self.store = select_nodes(options, user), Store()
        self.hosts = list(self.nodes.targets)
        self._invocation = invocation(options, self.nodes)
        self._variables = dict(reporter.variables)
        if workflow == "inspect":
            # A new container or Slurm job would not see the job's processes, or would wait for the job to end.
            self._variables["fabric_job_context"] = "login"
        elif self.nodes.job:
            self._variables = job_variables(self.nodes.job, self._variables, self._console.warn)
        self._settings = {host: self._settings_of(host) for host in self.hosts}

    def _settings_of(self, host: str) -> Settings:
        timeouts = parse_timeouts({name.removeprefix("validate_"): value for name, value in self._variables.items()})
        settings = parse_settings({**self._variables, "inventory_hostname": host}, timeouts)
        refuse_unknown_codes(settings.waivers, CATALOGUE)
        refuse_unknown_checks(settings)
        return settings

    @contextlib.contextmanager
    def _transport(self) -> Iterator[SshTransport | SrunTransport]:
        python = _optional_text(self._variables, "ansible_python_interpreter", r".+", "the path of a Python")
        python = None if python and python.startswith("auto") else python
        if not self.nodes.job:
            with contextlib.closing(SshTransport(self.nodes.targets, self._options.ssh_config, python)) as ssh:
                yield ssh
            return
        options = step_options(self._variables.get("fabric_job_srun_options"))
        with contextlib.closing(SrunTransport(self.nodes.job, self.hosts, options, python)) as srun:
            self._console.progress("Start a Slurm step")
            srun.start(self._settings[self.hosts[0]].timeouts.startup_s)
            yield srun

    def _on_every_node(self, title: str, action: Callable[[str], object]) -> None:
        waiting = dict.fromkeys(self.hosts)

        def serve(host: str) -> None:
            try:
                action(host)
            finally:
                del waiting[host]

        try:
            batch = Batch(serve, self.hosts, threads=len(self.hosts))
        except RuntimeError:
            raise RailyardError(f"{len(self.hosts)} nodes need as many threads. Raise `ulimit -u` here.") from None
        while waiting:
            self._console.progress(title, list(waiting), len(self.hosts))
            batch.wait(_REFRESH_S)
        batch.results()

    def _observations(self) -> Observations:
        return Observations(self.store.get_many(RECORD, self.hosts), invocation=self._invocation)

    def observe_and_probe(self) -> Observations:
        """Run every round, and return what the nodes have reported. No probe is left, however this ends."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(RunCutShortError))
            stack.callback(self._console.clear_progress)
            transport = stack.enter_context(self._transport())
            client = NodeClient(transport, self.store, hosts=len(self.hosts), forks=len(self.hosts))

            def observe(host: str) -> None:
                problem = client.observe(host, self._settings[host], self._variables).problem
                if problem and problem.cause == "needs_root" and transport.become_root(host):
                    client.observe(host, self._settings[host], self._variables)

            self._on_every_node("Observe the nodes", observe)
            after = None
            while planned := plan_next_round(self._workflow, self.store, self._observations(), after):
                self._on_every_node(planned.title, lambda host: execute_round(client, host))
                after = planned.name
            self._on_every_node("Stop the probes", lambda host: execute_round(client, host))
        return self._observations()
