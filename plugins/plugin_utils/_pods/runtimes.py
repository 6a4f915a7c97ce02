"""Read a TrainJob's runtime from the cluster, if its file does not have it."""

from __future__ import annotations

import re

from .._common.errors import SettingsError
from .._config.manifest import Manifest
from .._config.train_job import runtime_of
from .kubectl import Kubectl


def with_cluster_runtime(manifest: Manifest, kubectl: Kubectl) -> Manifest:
    """Return the manifest with its runtime. Raise KubectlError if that is needed and cannot be read."""
    if not manifest.lacks_runtime:
        return manifest
    kind, name = runtime_of(manifest.job)
    if kind not in ("TrainingRuntime", "ClusterTrainingRuntime") or not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
        raise SettingsError("In the manifest, spec.runtimeRef must name a TrainingRuntime or a ClusterTrainingRuntime.")
    return manifest.with_runtime(kubectl.json("get", f"{kind.lower()}s.trainer.kubeflow.org/{name}"))
