"""The base classes of the roles' actions: one surveys a node, and one plans for all surveyed nodes."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from ...module_utils._model.snapshot import Snapshot
from .._cluster.topology import build_topology
from .._config.settings import Settings, check_agreement
from .._engine.store import Key
from .._provision.plan import Survey, require_plain_names
from .._provision.variables import parse_role_options
from .action import ControllerAction, NodeAction, Result, dropped_out, plain

OPTIONS = Key[dict[str, Any]]("options")
PLAN = Key[Any]("plan")
"""A host's part of a role's plan, or with no host the part that all share."""


class SurveyAction(NodeAction):
    """Stores a node's snapshot and options. With `role`, the options are parsed as that role's variables."""

    PURPOSE = "provision"
    ARGUMENTS = {  # noqa: RUF012
        "role": {"type": "str"},
        "options": {"type": "dict", "default": {}},
        "as_job": {"type": "bool", "default": False},
    }

    @abstractmethod
    def extend_survey(self, snapshot: Snapshot, settings: Settings, options: dict[str, Any]) -> Result:
        """Return the task's result. This may add to `options`."""

    def act(self, arguments: dict[str, Any]) -> Result:
        options = arguments["options"]
        if arguments["role"]:
            options = parse_role_options(arguments["role"], self.host, options)
        record = self.observe({}, login=arguments["as_job"], last=True, container=None, srun=None)
        # The job's user may not exist yet, and provisioning can do without what only its login shows.
        if record.problem and record.problem.kind == "context" and arguments["as_job"]:
            record = self.observe({}, login=False, last=True, container=None)
        if not record.snapshot:
            return dropped_out(record)
        result = self.extend_survey(record.snapshot, record.settings, options)
        self.store.put(OPTIONS, self.host, options)
        return result


class PlanAction(ControllerAction):
    """Runs once, after each host of the batch has been surveyed."""

    PURPOSE = "provision"

    def survey(self) -> Survey:
        records = self.records(plain(self.task_vars["ansible_play_batch"]))
        check_agreement({host: record.settings for host, record in records.items()})
        observations = self.observations(records)
        known = dict.fromkeys([*observations.left_out, *plain(self.task_vars["ansible_play_hosts_all"])])
        fabrics = build_topology(observations)
        require_plain_names(fabrics)
        return Survey(
            fabrics=fabrics,
            options=self.store.get_many(OPTIONS, records),
            absent=tuple(host for host in known if host not in records),
            check_mode=self._task.check_mode,
            inventory=tuple(plain(self.task_vars["groups"]["all"])),
            invocation=observations.invocation,
        )
