"""Work out the JobSet that Kubeflow Trainer makes of a TrainJob and its runtime, without the plugins' variables."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy

from .objects import Object, field_of, items_of
from .strategic_merge import merge

NODE, LAUNCHER = "node", "launcher"
"""Trainer's names for its replicated jobs. The first is also that of the container which trains."""

_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
_BARE_JOB = {
    "metadata": {"labels": {_ANCESTOR: "trainer"}},
    "spec": {"template": {"spec": {"containers": [{"name": NODE}]}}},
}
BARE_RUNTIME: Object = {
    "spec": {"mlPolicy": {}, "template": {"spec": {"replicatedJobs": [{"name": NODE, "template": _BARE_JOB}]}}}
}
"""A runtime that adds nothing, which stands for one that has not been read."""


def runtime_of(job: Object) -> tuple[str, str]:
    """Return the kind and the name of a TrainJob's runtime."""
    return field_of(job, "spec.runtimeRef.kind", str, "ClusterTrainingRuntime"), field_of(
        job, "spec.runtimeRef.name", str
    )


def is_trainer(replicated_job: Object) -> bool:
    """Return whether the TrainJob's `spec.trainer` applies to a replicated job."""
    return bool(field_of(replicated_job, "template.metadata.labels", dict).get(_ANCESTOR) == "trainer")


def _patches(job: Object) -> Iterator[Object]:
    """Yield the TrainJob's patches of the JobSet's spec. Each of Trainer's releases has had another field for them."""
    old = [(item, {"spec": item}) for item in items_of(job, "spec.podSpecOverrides")]
    for override, template in (*old, *((item, item) for item in items_of(job, "spec.podTemplateOverrides"))):
        spec = {key: value for key, value in field_of(template, "spec", dict).items() if key != "targetJobs"}
        pod = {"metadata": field_of(template, "metadata", dict), "spec": spec}
        for target in items_of(override, "targetJobs", "name"):
            yield {"replicatedJobs": [{"name": target["name"], "template": {"spec": {"template": pod}}}]}
    for patch in items_of(job, "spec.runtimePatches"):
        yield field_of(patch, "trainingRuntimeSpec.template.spec", dict)


def _with_trainer(replicated_job: Object, trainer: Object, policy: Object) -> Object:
    """Return a replicated job with the TrainJob's command, variables, resources and number of nodes."""
    is_main, shares_nodes = is_trainer(replicated_job), field_of(policy, "mpi.runLauncherAsNode", bool)
    is_node, nodes = replicated_job["name"] == NODE, field_of(trainer, "numNodes", int)
    count = (
        field_of(policy, "numNodes", int, 1)
        if is_main
        else field_of(replicated_job, "template.spec.parallelism", int, 1)
    )
    if nodes and (is_node if "mpi" in policy else is_main):
        count = max(nodes - shares_nodes, 1)
    result = merge(replicated_job, {"template": {"spec": {"parallelism": count, "completions": count}}})
    containers = items_of(result, "template.spec.template.spec.containers", "name")
    for index, container in enumerate(containers):
        if container["name"] == NODE and (is_main or (shares_nodes and is_node)):
            own: Object = {key: trainer[key] for key in ("image", "command", "args") if is_main and key in trainer}
            env = {item["name"]: item for parent in (container, trainer) for item in items_of(parent, "env", "name")}
            container = merge(container, {**own, "resources": field_of(trainer, "resourcesPerNode", dict)})
            containers[index] = {**container, "env": list(env.values())}
    return result | ({"replicas": 1} if is_main else {})


def job_set(job: Object, runtime: Object) -> Object:
    """Return the JobSet, whose replicated jobs are in the runtime's order."""
    spec = deepcopy(field_of(runtime, "spec.template.spec", dict))
    for patch in _patches(job):
        spec = merge(spec, patch)
    trainer, policy = field_of(job, "spec.trainer", dict), field_of(runtime, "spec.mlPolicy", dict)
    jobs = [_with_trainer(item, trainer, policy) for item in items_of(spec, "replicatedJobs", "name")]
    return {"kind": "JobSet", "metadata": field_of(job, "metadata", dict), "spec": {**spec, "replicatedJobs": jobs}}
