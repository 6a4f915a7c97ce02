"""The bases of the collection's action plugins: variables in, one error boundary, and the way to a node's agent."""

from __future__ import annotations

import gc
import json
import re
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._common.codec import encode
from ...module_utils._common.packing import pack, unpack
from ...module_utils._common.redaction import redact
from ...module_utils._observe.limits import own_limits
from .._cluster.observations import NodeRecord, Observations, Problem
from .._common.errors import SettingsError
from .._common.text import sanitize
from .._config.container import parse_options
from .._config.settings import Settings, parse_settings, parse_timeouts
from .._config.values import parse_variables
from .._config.variables import DEFAULTS
from .._engine.bundle import probe_sources
from .._engine.controller import is_abandoned, new_probe_name
from .._engine.lease import lease_s
from .._engine.store import Store
from .._engine.submitter import allocation, submission
from .._rounds import STOP, Request, apply_response
from .invocation import invocation

Result = dict[str, Any]
Service = Literal["history", "scheduler", "kubectl"]

_READ_VARIABLES = (*DEFAULTS, "ansible_host")


def plain(value: Any) -> Any:
    """Ansible's tagged, lazy and vaulted values as built-in ones."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    for kind in (bool, int, float):
        if isinstance(value, kind):
            return kind(value)
    return None if value is None else "".join(str(value))


def settings_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Pick Railyard's variables from a host's entry in `hostvars`."""
    return {name: plain(variables[name]) for name in _READ_VARIABLES if name in variables}


class ControllerAction(ActionBase):  # type: ignore[misc]
    """Reports no change, works in check mode, and needs no connection."""

    ARGUMENTS: ClassVar[dict[str, Any]] = {}
    PURPOSE: ClassVar[str] = "validate"
    _requires_connection = False

    @abstractmethod
    def act(self, arguments: dict[str, Any]) -> Result: ...

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        # A plan makes a million objects and no cycles worth the search, in a worker that ends with the task.
        gc.disable()
        self.task_vars = task_vars or {}
        self.host = plain(self.task_vars["inventory_hostname"])
        arguments = plain(self.validate_argument_spec(self.ARGUMENTS)[1])
        try:
            self.store = Store(self._task.get_play()._uuid, self.PURPOSE)
            return {"changed": False, **self.act(arguments)}
        except SettingsError as error:
            return {"changed": False, "failed": True, "msg": sanitize(str(error))}

    def variables(self) -> dict[str, Any]:
        """This host's values of Railyard's variables, play and role variables included."""
        names = (name for name in _READ_VARIABLES if name in self.task_vars)
        return {name: plain(self._templar.template(self.task_vars[name])) for name in names}

    def on_delegate(self, service: Service, request: Any) -> tuple[Any, str | None]:
        """Send a request to a service on the task's delegate. Return the response as JSON data, or else the error."""
        arguments = {"request": pack([service, request])}
        try:
            result = self._execute_module("railyard.fabric._delegate", arguments, task_vars=self.task_vars)
        except AnsibleError as error:
            return None, plain(error)
        if "response" not in result:
            return None, " ".join(plain(result.get(key) or "") for key in ("msg", "module_stderr"))
        return unpack(result["response"]), None

    def group_members(self) -> list[str]:
        group = self.variables().get("fabric_group") or DEFAULTS["fabric_group"]
        return list(plain(self.task_vars["groups"].get(group, [])))

    def records(self, hosts: Sequence[str]) -> dict[str, NodeRecord]:
        return {host: record for host in hosts if (record := self.store.get("record", host))}

    def observations(self, records: dict[str, NodeRecord]) -> Observations:
        left_out = tuple(host for host in self.group_members() if host not in records)
        return Observations(records, left_out, invocation(self.task_vars))

    def play_observations(self) -> Observations:
        """What is known of the play's hosts, among them those that Ansible dropped before they could be observed."""
        batch, active = set(self.task_vars["ansible_play_batch"]), set(self.task_vars["ansible_play_hosts"])
        hosts = [
            host for host in plain(self.task_vars["ansible_play_hosts_all"]) if host in batch or host not in active
        ]
        known = self.records([host for host in hosts if host in active])
        dropped = Problem("earlier", "It was unreachable or failed in an earlier task.")
        for host in set(hosts) - known.keys():
            known[host] = NodeRecord(
                host, parse_settings(settings_variables(self.task_vars["hostvars"][host])), problem=dropped
            )
        return self.observations({host: known[host] for host in hosts})


class NodeAction(ControllerAction):
    """Talks to the probe program on this task's host. Trouble there ends up in the host's record."""

    _requires_connection = True

    def observe(
        self, arguments: Mapping[str, Any], *, login: bool = True, last: bool = False, **fixed: Any
    ) -> NodeRecord:
        """Start the probe program and take a snapshot. A task's own `job_user` and the like beat the variables."""
        own = {f"fabric_{name}": value for name, value in arguments.items() if value is not None}
        variables = self.variables() | own
        settings: Settings = replace(parse_settings(variables, parse_timeouts(arguments)), **fixed)
        srun = replace(settings.srun, submitted=own_limits()) if settings.srun and login else None
        settings = replace(settings, srun=srun)
        container = settings.container and {
            **encode(settings.container),
            "options": parse_options(variables["fabric_job_container"]),
            "pythons": [settings.job_python] if settings.job_python else ["python3", "python"],
        }
        context = {
            "login": login,
            "container": container,
            "srun": srun and submission(srun, variables.get("fabric_job_srun_options"), self.host),
            "slurm_job": allocation(),
            "user": settings.job_user if login else None,
            "environment": parse_variables("fabric_job_env", variables.get("fabric_job_env") or {}),
        }
        started = time.monotonic()
        if login:
            self._renew_login()
        record = NodeRecord(self.host, settings, agent=new_probe_name())
        # Outside the job's login this may be root, which must not run a Python that the job's user can change.
        pythons = [] if not login else [settings.job_python] if settings.job_python else None
        order = Request("observe", {"pythons": pythons})
        record = self._exchange(record, order, last=last, context=context)
        return self._keep(replace(record, observe_s=round(time.monotonic() - started, 2)))

    def carry_out(self, record: NodeRecord, order: Request | None) -> NodeRecord:
        """A node that has dropped out is not contacted again."""
        if record.problem or not order:
            return record
        answered = self._exchange(record, order, last=order == STOP)
        # An agent that had no orders for long has expired, which is all that stopping asks.
        return record if answered.problem and order == STOP else self._keep(answered)

    def _keep(self, record: NodeRecord) -> NodeRecord:
        self.store.put("record", self.host, record)
        if record.problem or record.became_busy:
            self.store.put("ahead", "", None)
        return record

    def _problem(self, kind: str, message: str) -> Problem:
        refused = self._task.become and re.search(r"sudo|become|privilege escalation", message, re.IGNORECASE)
        return Problem("context" if refused else kind, redact(" ".join(message.split())[:500]))

    def _renew_login(self) -> None:
        """Without root the job's limits are the connection's, and a kept connection has those of when it opened."""
        if not self._task.become and self._get_remote_user() != "root":
            self._connection.reset()

    def _exchange(self, record: NodeRecord, order: Request, **details: Any) -> NodeRecord:
        hosts, forks = len(self.task_vars["ansible_play_batch"]), self.task_vars.get("ansible_forks", 5)
        lease = lease_s(record.settings.timeouts, order, hosts, forks, self.store.get("slowest_start", ""))
        request = {"name": record.agent, "lease_s": lease, **encode(order), **details}
        sources = probe_sources(whole=order.operation == "observe")
        packed = pack({"sources": sources, "entry": "_agent.client", "arguments": request})
        try:
            result = self._execute_module("railyard.fabric._agent", {"request": packed}, task_vars=self.task_vars)
        except AnsibleError as error:
            return replace(record, problem=self._problem("connection", plain(error)))
        if "answer" not in result:
            said = (result.get(key) or "" for key in ("msg", "module_stderr", "module_stdout"))
            return replace(record, problem=self._problem("python", " ".join(map(plain, said))))
        self.discovered = result.get("ansible_facts", {})
        answer = json.loads(plain(result["answer"]))
        if "others" in answer:
            return self._exchange(record, order, **details, abandoned=list(filter(is_abandoned, answer["others"])))
        if "problem" in answer:
            return replace(record, problem=Problem(answer["problem"], answer["message"]))
        try:
            if "firewall" in answer:
                record = apply_response(record, Request("read_firewall"), answer["firewall"])
            return apply_response(record, order, answer["reply"])
        except (ValueError, TypeError) as error:
            return replace(record, problem=Problem("agent", f"its answer to {order.operation} is damaged: {error}"))

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        # Passing on the interpreter that Ansible discovered saves discovering it in every round.
        self.discovered = {}
        result = super().run(tmp, task_vars)
        return {**result, "ansible_facts": {**self.discovered, **result.get("ansible_facts", {})}}


def dropped_out(record: NodeRecord) -> Result:
    """The result of a task whose node could not be observed, as Ansible's own modules would give it."""
    problem = record.problem or Problem("agent", "no snapshot")
    return {"unreachable" if problem.kind == "connection" else "failed": True, "msg": sanitize(problem.message)}
