"""Deploy the device plugins: read what exists, plan, render or apply, check the capacity, and try it in a pod."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..._common.text import join_names
from ..._pods.kubectl import Runner
from ..plan import Survey
from .api import Api
from .capacity import SETTLE_S, check_capacity, wait_for_capacity
from .directory import Directory
from .options import SAME_IN_RUN, agreed, parse_options
from .plan import DeployedState, PluginPlan, plan_plugins
from .proof import run_test_pods


def _summary(plan: PluginPlan, verb: str) -> Iterator[str]:
    blamed, hosts = {problem.host for problem in plan.problems}, defaultdict(list)
    for expected in plan.expected:
        if not expected.ours:
            hosts[f"{expected.resource} is left to {expected.plugin}"].append(expected.host)
        elif expected.host not in blamed:
            hosts[f"{expected.resource} {verb}"].append(expected.host)
    return (f"{text} on {join_names(names)}." for text, names in hosts.items())


def _directory_warnings(survey: Survey, existing: DeployedState, plan: PluginPlan) -> Iterator[str]:
    if survey.absent and plan.plugins.keys() - existing.plugins.keys():
        yield (
            f"The new manifests lack {join_names(survey.absent)}, which this run did not see. "
            "If the cluster runs Railyard's plugins on them, render for all nodes before you apply."
        )
    if gone := [name for name, plugin in plan.plugins.items() if not plugin.members]:
        yield f"No node needs {join_names(gone)} any more. Delete the objects of that name from the cluster too."


def deploy(survey: Survey, kubectl: Runner) -> PluginPlan:
    options = {host: parse_options(host, given) for host, given in survey.options.items()}
    shared = agreed(options, SAME_IN_RUN, "A run serves one Kubernetes cluster, so make them agree or use --limit.")
    target = Api(kubectl, shared) if shared.mode == "apply" else Directory(shared.dir)
    existing = target.existing()
    plan = plan_plugins(survey, options, existing)
    plan.changes = target.update(plan.plugins.values(), survey.check_mode)
    verb = "is planned"
    if isinstance(target, Directory):
        plan.warnings += _directory_warnings(survey, existing, plan)
    elif plan.expected and not (survey.check_mode and plan.changes):
        timeout_s = 0 if survey.check_mode else shared.timeout
        status = wait_for_capacity(plan, target.status, timeout_s, SETTLE_S if plan.changes else 0)
        if check_capacity(plan, status):
            plan.problems += check_capacity(plan, replace(status, refusals=target.refusals()))
        if shared.test_image and not survey.check_mode:
            run_test_pods(target.kubectl, plan, survey, options, status.nodes)
        verb = "is advertised"
    plan.notes += _summary(plan, verb)
    return plan
