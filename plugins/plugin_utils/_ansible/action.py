"""The base classes of the action plugins, which read Railyard's variables and turn its errors into task failures."""

from __future__ import annotations

import contextlib
import gc
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._common.packing import unpack
from ...module_utils._delegate.services import TIMEOUT_S, Service
from .._cluster.observations import NodeRecord, Observations, Problem
from .._common.errors import RailyardError, SettingsError
from .._common.text import sanitize
from .._config.printable import CONNECTION
from .._config.settings import parse_settings, parse_timeouts
from .._config.variables import DEFAULTS
from .._engine.client import RECORD, NodeClient
from .._engine.file_store import FileStore
from .._sessions.probe_pods import ProbePods
from .invocation import invocation
from .terminal import unprinted_output
from .transport import AnsibleTransport, run_module

Arguments = dict[str, Any]
Result = dict[str, Any]

_READ_VARIABLES = (*DEFAULTS, "ansible_host", "inventory_hostname")
_PER_HOST = ("fabric_name", "fabric_gpus", "fabric_scheduler_node")


def plain(value: Any) -> Any:
    """Convert Ansible's tagged, lazy and vaulted values to built-in ones."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return None if value is None else "".join(str(value))


def open_store(name: str) -> FileStore:
    return FileStore(Path(constants.DEFAULT_LOCAL_TMP), name, "ANSIBLE_LOCAL_TEMP")


def settings_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Pick Railyard's variables from a host's entry in `hostvars`."""
    return {name: plain(variables[name]) for name in _READ_VARIABLES if name in variables}


class ControllerAction(ActionBase):  # type: ignore[misc]
    """An action that reports no change, works in check mode, and needs no connection."""

    ARGUMENTS: ClassVar[dict[str, Any]] = {}
    PURPOSE: ClassVar[str] = "validate"
    _requires_connection = False

    @abstractmethod
    def act(self, arguments: Arguments) -> Result: ...

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        # A plan makes a million objects and no cycles worth collecting, in a worker that ends with the task.
        gc.disable()
        self.task_vars = task_vars or {}
        self.host = plain(self.task_vars["inventory_hostname"])
        arguments = plain(self.validate_argument_spec(self.ARGUMENTS)[1])
        try:
            self.store = open_store(f"{self.PURPOSE}-{self._task.get_play()._uuid}")
            return {"changed": False, **self.act(arguments), **unprinted_output()}
        except RailyardError as error:
            return {"changed": False, "failed": True, "msg": sanitize(str(error)), **unprinted_output()}

    def variables(self) -> dict[str, Any]:
        """Return this host's values of Railyard's variables, play and role variables included."""
        names = (name for name in _READ_VARIABLES if name in self.task_vars)
        return {name: plain(self._templar.template(self.task_vars[name])) for name in names}

    def on_delegate(self, service: Service, request: Any) -> tuple[Any, str | None]:
        """Send a request to a service on the task's delegate. Return the response as JSON data, or else the error."""
        try:
            result = run_module(self, "_delegate", [service, request], TIMEOUT_S)
        except AnsibleError as error:
            return None, plain(error)
        if "response" not in result:
            return None, " ".join(plain(result.get(key) or "") for key in ("msg", "module_stderr"))
        return unpack(result["response"]), None

    def play_hosts(self) -> list[str]:
        """Return all hosts of the play, including those that have failed or are in another batch."""
        return list(plain(self.task_vars["ansible_play_hosts_all"]))

    def require_hosts_in_step(self) -> None:
        """Raise SettingsError unless every host of the play runs each task before any runs the next."""
        if not (strategy := str(self._task.get_play().strategy)).endswith("linear"):
            raise SettingsError(f"Validation keeps its nodes in step, so it needs the linear strategy, not {strategy}.")
        batch, active = len(self.task_vars["ansible_play_batch"]), len(self.task_vars["ansible_play_hosts"])
        if batch < active:
            raise SettingsError(
                f"Validation tests the nodes against each other, but `serial` gives it only {batch} of the play's "
                f"{active} at a time. Validate in a play of its own, without `serial`."
            )

    def matching_hosts(self, pattern: str) -> list[str]:
        """Return the inventory's hosts that are in a group or match a pattern, whatever `--limit` is."""
        groups = self.task_vars["groups"]
        if pattern in groups or (pattern.isidentifier() and pattern not in groups["all"]):
            return list(plain(groups.get(pattern, [])))
        lookup = self._shared_loader_obj.lookup_loader.get("ansible.builtin.inventory_hostnames", loader=self._loader)
        return list(plain(lookup.run([pattern], {"groups": plain(groups)})))

    def group(self) -> str:
        """Return the pattern of the fabric's nodes: `fabric_group`, or that of a user's play that has other hosts."""
        group = self.variables().get("fabric_group") or DEFAULTS["fabric_group"]
        if set(self.play_hosts()) <= set(self.matching_hosts(group)):
            return str(group)
        hosts = plain(self._templar.template(self._task.get_play().hosts))
        return hosts if isinstance(hosts, str) else ",".join(map(str, hosts))

    def group_members(self) -> list[str]:
        return self.matching_hosts(self.group())

    def _play_variables(self) -> dict[str, Any]:
        """Return Railyard's variables where this play has other values than the inventory and `-e` give."""
        outside, own = self.task_vars["hostvars"][self.host], {}
        for name, value in (self.variables() | {"fabric_group": self.group()}).items():
            with contextlib.suppress(AnsibleError):
                if name not in DEFAULTS or value == plain(outside.get(name, DEFAULTS[name])):
                    continue
            # One host's result of a template does not hold for the others, and a template is not printed.
            own[name] = plain(self.task_vars[name]) if name in _PER_HOST else value
        return own | {name: self.play_variable(name) for name in CONNECTION if name in self._task.get_play().vars}

    def play_variable(self, name: str) -> Any:
        """Return a variable's value if the play's `vars` have it, or else None."""
        return plain(self._templar.template(self.task_vars[name])) if name in self._task.get_play().vars else None

    def records(self, hosts: Sequence[str]) -> dict[str, NodeRecord]:
        return self.store.get_many(RECORD, hosts)

    def observations(self, records: dict[str, NodeRecord]) -> Observations:
        left_out = tuple(host for host in self.group_members() if host not in records)
        user = plain(self._templar.template(self._task.get_play().remote_user))
        return Observations(records, left_out, invocation(self.task_vars, self._play_variables(), user))

    def play_observations(self) -> Observations:
        """Return the records of the play's hosts, including those that Ansible dropped before they were observed."""
        hosts, active = self.play_hosts(), set(self.task_vars["ansible_play_hosts"])
        known = self.records([host for host in hosts if host in active])
        dropped = Problem("earlier", "It was unreachable or failed in an earlier task.")
        for host in set(hosts) - known.keys():
            settings = parse_settings(settings_variables(self.task_vars["hostvars"][host]))
            known[host] = NodeRecord(host, settings, problem=dropped)
        return self.observations({host: known[host] for host in hosts})


class NodeAction(ControllerAction):
    """An action that talks to the probe program on the task's host."""

    _requires_connection = True

    @property
    def client(self) -> NodeClient:
        hosts, forks = len(self.task_vars["ansible_play_batch"]), self.task_vars.get("ansible_forks", 5)
        return NodeClient(ProbePods.of_run(self.store) or self._node_transport, self.store, hosts, forks)

    def observe(
        self, arguments: Mapping[str, Any], *, login: bool = True, last: bool = False, **fixed: Any
    ) -> NodeRecord:
        """Start the probe program and take a snapshot. A task's own `job_user` and the like override the variables."""
        own = {f"fabric_{name}": value for name, value in arguments.items() if value is not None}
        variables = self.variables() | own
        settings = replace(parse_settings(variables, parse_timeouts(arguments)), **fixed)
        return self.client.observe(self.host, settings, variables, login=login, last=last)

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        self._node_transport = transport = AnsibleTransport(self)
        result = super().run(tmp, task_vars)
        # Passing on the interpreter that Ansible discovered saves discovering it in every round.
        return {**result, "ansible_facts": {**transport.discovered_facts, **result.get("ansible_facts", {})}}


def dropped_out(record: NodeRecord) -> Result:
    """Return the result of a task whose node could not be observed, as Ansible's own modules would give it."""
    problem = record.problem or Problem("agent", "no snapshot")
    return {"unreachable" if problem.kind == "connection" else "failed": True, "msg": sanitize(problem.message)}
