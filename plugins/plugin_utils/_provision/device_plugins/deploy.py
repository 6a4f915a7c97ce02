"""The role's work from start to end: read what exists, plan, write or apply, and check."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....module_utils._configure.managed_files import Edit
from ..._common.text import join_names
from ..plan import Survey
from .api import Api, Runner
from .capacity import SETTLE_S, judge, wait_for_capacity
from .directory import Directory
from .options import SAME_IN_RUN, agreed, parse_options
from .plan import Existing, Plan, plan_plugins
from .trouble import Trouble


@dataclass(frozen=True)
class Outcome:
    changes: list[Edit]
    troubles: list[Trouble]
    warnings: list[str]
    notes: list[str]


def _summary(plan: Plan, troubles: list[Trouble], verb: str) -> Iterator[str]:
    blamed, hosts = {trouble.host for trouble in troubles}, defaultdict(list)
    for want in plan.expected:
        if not want.ours:
            hosts[f"{want.resource} is left to {want.plugin}"].append(want.host)
        elif want.host not in blamed:
            hosts[f"{want.resource} {verb}"].append(want.host)
    return (f"{text} on {join_names(names)}." for text, names in hosts.items())


def _directory_warnings(survey: Survey, existing: Existing, plan: Plan) -> Iterator[str]:
    if survey.absent and plan.plugins.keys() - existing.plugins.keys():
        yield (
            f"The new manifests lack {join_names(survey.absent)}, which this run did not see. "
            "If the cluster runs Railyard's plugins on them, render for all nodes before you apply."
        )
    if gone := [name for name, plugin in plan.plugins.items() if not plugin.members]:
        yield f"No node needs {join_names(gone)} any more. Delete the objects of that name from the cluster too."


def deploy(survey: Survey, kubectl: Runner) -> Outcome:
    options = {host: parse_options(host, given) for host, given in survey.options.items()}
    shared = agreed(options, SAME_IN_RUN, "A run serves one Kubernetes cluster, so make them agree or use --limit.")
    target = Api(kubectl, shared) if shared.mode == "apply" else Directory(shared.dir)
    existing = target.existing()
    plan = plan_plugins(survey, options, existing)
    changes = target.update(plan.plugins.values(), survey.check_mode)
    troubles, warnings, verb = plan.troubles, plan.warnings, "is planned"
    if isinstance(target, Directory):
        warnings += _directory_warnings(survey, existing, plan)
    elif plan.expected and not (survey.check_mode and changes):
        timeout_s = 0 if survey.check_mode else shared.timeout
        status = wait_for_capacity(plan, target.status, timeout_s, SETTLE_S if changes else 0)
        if judge(plan, status):
            troubles += judge(plan, replace(status, refusals=target.refusals()))
        verb = "is advertised"
    return Outcome(changes, troubles, warnings, list(_summary(plan, troubles, verb)))
