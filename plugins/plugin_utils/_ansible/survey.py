"""The base classes of the roles' actions: one surveys a node, and one plans for all surveyed nodes."""

from __future__ import annotations

import json
import os
import secrets
from typing import Any

from ansible.utils.display import Display

from ...module_utils._common.packing import pack
from ...module_utils._model.snapshot import Snapshot
from .._cluster.topology import build_topology
from .._config.settings import Settings, check_agreement
from .._engine.store import Key
from .._provision.plan import RolePlan, Survey, format_plan, require_plain_names
from .._provision.variables import parse_role_options
from .action import Arguments, ControllerAction, NodeAction, Result, dropped_out, open_store, plain
from .terminal import display, warn

OPTIONS = Key[dict[str, Any]]("options")
PLAN = Key[Any]("plan")
"""A host's part of a role's plan, or with no host the part that all share."""


def show_plan(role: str, plan: RolePlan) -> None:
    """Print the plan's warnings and notes, and with -vv each host's part."""
    for warning in plan.warnings:
        warn(warning)
    for note in plan.notes:
        display(note)
    if Display().verbosity >= 2:
        for host, values in plan.hosts.items():
            display(format_plan(role, host, values))


def store_plan(plan: RolePlan) -> str:
    """Store the plan for the lookup `_planned`, and return its id.

    As a task result, Ansible would print its secrets at -v, and a large plan would exceed AWX's limit.
    """
    name = secrets.token_hex(8)
    open_store(name).put_many(PLAN, {**json.loads(json.dumps(plan.hosts)), "": pack(plan.shared)})
    return name


class SurveyAction(NodeAction):
    """Stores a node's snapshot and options. With `role`, the options are parsed as that role's variables."""

    PURPOSE = "provision"
    ARGUMENTS = {  # noqa: RUF012
        "role": {"type": "str"},
        "options": {"type": "dict", "default": {}},
        "as_job": {"type": "bool", "default": False},
    }

    def extend_survey(self, snapshot: Snapshot, settings: Settings, options: dict[str, Any]) -> Result:
        """Return the task's result. A subclass may add to `options`."""
        software = snapshot.job.software
        # A libnccl that does not load counts too, since validation would not use another in its place.
        nccl = software.has_cuda_torch or software.libnccl or software.libnccl_error
        return {"has": {"torch": software.torch is not None, "nccl": bool(nccl)}}

    def act(self, arguments: Arguments) -> Result:
        options = arguments["options"]
        if arguments["role"]:
            options = parse_role_options(arguments["role"], self.host, options)
        record = self.observe({}, login=arguments["as_job"], last=True, container=None, srun=None, pod=None)
        # The job's user may not exist yet, and provisioning can do without what only its login shows.
        if record.problem and record.problem.kind == "context" and arguments["as_job"]:
            record = self.observe({}, login=False, last=True, container=None, pod=None)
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
        known = dict.fromkeys([*observations.left_out, *self.play_hosts()])
        fabrics = build_topology(observations)
        require_plain_names(fabrics)
        sources = self.task_vars["ansible_inventory_sources"]
        only_host_lists = all("," in source and not os.path.exists(source) for source in sources)
        return Survey(
            fabrics=fabrics,
            options=self.store.get_many(OPTIONS, records),
            absent=tuple(host for host in known if host not in records),
            check_mode=self._task.check_mode,
            inventory=tuple(plain(self.task_vars["groups"]["all"])),
            invocation=observations.invocation,
            is_node_list="__railyard_node_list" in self.task_vars or only_host_lists,
        )
