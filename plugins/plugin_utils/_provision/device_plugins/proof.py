"""Show that a pod which requests a node's resource can open the device."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..._cluster.observations import Problem
from ..._common.text import grouped, join_names
from ..._pods.kubectl import Kubectl
from ..._pods.pod_set import Placement, PodSet
from ..._pods.probe import RUN_LABEL
from ..._pods.status import has_succeeded
from ..plan import Survey
from .capacity import offered_resource
from .manifests import Object
from .options import Options
from .plan import Expectation, PluginPlan
from .problems import NodeProblem

_NOBODY = 65534
_MARGIN_S = 120
# Opening a file for writing would create it, so the script first tests that it is a device.
_OPEN = 'for file; do test -c "$file" || { echo "$file is missing"; exit 1; }; true <> "$file" || exit; done'
_FIXES = {
    "rdma": "If a file is missing, load ib_uverbs and rdma_ucm, and restart the plugin's pod on the node. If it cannot "
    "be opened, give it mode 666 there, as rdma-core's udev rules do.",
    "gpu": "Make nvidia the default runtime, or name its RuntimeClass in device_plugins_runtime_class. "
    "device_plugins_test_image needs glibc.",
}


def _command(expected: Expectation, survey: Survey) -> list[str]:
    if expected.kind == "gpu":
        return ["/bin/sh", "-c", "nvidia-smi --query-gpu=uuid --format=csv,noheader"]
    if not expected.ours:
        # Someone else's plugin may give one device for each claim.
        return ["/bin/sh", "-c", f"set -- /dev/infiniband/uverbs*; {_OPEN}"]
    node = next(fabric.nodes[expected.host] for fabric in survey.fabrics if expected.host in fabric.nodes)
    names = dict.fromkeys([*(port.verbs_node for port in node.rail_ports.values() if port.verbs_node), "rdma_cm"])
    return ["/bin/sh", "-c", _OPEN, "sh", *(f"/dev/infiniband/{name}" for name in names)]


def _template(pods: PodSet, command: list[str], resource: str, options: Options, runtime_class: str) -> Object:
    """Return a pod without any privilege, as a job's may be."""
    container = {
        "name": "test",
        "image": options.test_image,
        "command": command,
        "resources": {"limits": {resource: 1}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": options.timeout + _MARGIN_S,
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {"runAsUser": _NOBODY, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        **({"runtimeClassName": runtime_class} if runtime_class else {}),
    }
    return {"metadata": {"labels": {RUN_LABEL: pods.name}}, "spec": spec}


def _node_problem(expected: Expectation, resource: str, problem: Problem) -> NodeProblem:
    if re.match(r"Error: ", problem.message):
        cause, fix = f"A pod that requests {resource} cannot open the device.", _FIXES[expected.kind]
    else:
        cause = f"A pod that requests {resource} does not start."
        fix = "Correct what that names. The nodes must be able to pull device_plugins_test_image, which needs /bin/sh."
    return NodeProblem(expected.host, cause, fix, f"{problem.message}.")


def run_test_pods(
    kubectl: Kubectl, plan: PluginPlan, survey: Survey, options: Mapping[str, Options], nodes: Mapping[str, Object]
) -> None:
    """Run a pod for each resource of each node that has no problem so far, and add the results to the plan."""
    pods, blamed = PodSet(kubectl), {problem.host for problem in plan.problems}
    wanted = {f"{item.kind} {item.host}": item for item in plan.expected if item.host not in blamed}
    resources = {key: offered_resource(nodes[item.node], item) for key, item in wanted.items()}
    placements = {}
    for key, item in wanted.items():
        own = options[item.host]
        runtime_class = own.runtime_class if item.kind == "gpu" else ""
        placements[key] = Placement(
            item.node, _template(pods, _command(item, survey), resources[key], own, runtime_class)
        )
    if not placements:
        return
    timeout_s = next(iter(options.values())).timeout
    try:
        created = pods.create(placements, timeout_s + _MARGIN_S + len(placements), lambda: None)
        results = pods.wait(created, timeout_s, lambda _waiting: None, has_succeeded)
    finally:
        plan.warnings += filter(None, [pods.delete()])
    opened = grouped((resources[key], wanted[key].host) for key, (_view, problem) in results.items() if not problem)
    problems = {key: problem for key, (_view, problem) in results.items() if problem}
    busy = grouped((resources[key], wanted[key].host) for key, item in problems.items() if item.kind == "busy")
    plan.problems += (
        _node_problem(wanted[key], resources[key], it) for key, it in problems.items() if it.kind != "busy"
    )
    plan.notes += (f"A pod has opened {name} on {join_names(hosts)}." for name, hosts in opened.items())
    plan.warnings += (
        f"{name} is in use on {join_names(hosts)}, so no pod has tried it." for name, hosts in busy.items()
    )
