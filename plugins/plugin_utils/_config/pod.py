"""Parse the variables that say from which manifest the probe pods are made, and how kubectl reaches the cluster."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .._common.errors import SettingsError
from .._common.text import grouped, join_names
from .manifest import Manifest, read_manifest
from .printable import short_path
from .values import parse_text
from .variables import with_defaults

_NAME = "fabric_job_pod"
_NODE_NAMES = ("fabric_scheduler_node", "device_plugins_node_name")


@dataclass(frozen=True)
class KubeAccess:
    """What kubectl is told. An empty value leaves the choice to kubectl's own configuration."""

    kubeconfig: str = ""
    context: str = ""
    namespace: str = ""

    @property
    def options(self) -> list[str]:
        given = {
            "kubeconfig": os.path.expanduser(self.kubeconfig),
            "context": self.context,
            "namespace": self.namespace,
        }
        return [f"--{name}={value}" for name, value in given.items() if value]


@dataclass(frozen=True)
class PodConfig:
    """The job's manifest. Its content is omitted, because it may contain secrets and settings are saved."""

    kind: str
    path: str
    """Empty if the manifest was given as the variable's value, or if its file lacks the pod template."""
    access: KubeAccess
    digest: str = ""
    """Tells whether two hosts have the same manifest."""


def parse_access(variables: Mapping[str, Any], namespace: str = "") -> KubeAccess:
    """Return how to reach the cluster. `namespace` is the manifest's own."""
    value = with_defaults(variables)

    def text(name: str, pattern: str, expected: str) -> str:
        return "" if value[name] == "" else parse_text(name, value[name], pattern, expected)

    return KubeAccess(
        text("fabric_kubeconfig", r".+", "a path"),
        text("fabric_kube_context", r".+", "a context name"),
        text("fabric_kube_namespace", r"[a-z0-9-]+", "a namespace's name") or namespace,
    )


def job_manifest(variables: Mapping[str, Any]) -> Manifest:
    if not variables.get(_NAME):
        raise SettingsError(f"With fabric_job_context=pod, {_NAME} must be the job's manifest, or its path.")
    return read_manifest(_NAME, variables[_NAME])


def parse_pod(variables: Mapping[str, Any]) -> PodConfig:
    manifest = job_manifest(variables)
    path = short_path(manifest.path) if manifest.path and not manifest.lacks_runtime else ""
    digest = hashlib.sha256(repr(manifest.documents).encode()).hexdigest()[:4]
    return PodConfig(manifest.kind, path, parse_access(variables, manifest.namespace), digest)


def node_names(hosts: Iterable[str], variable: Callable[[str, str], Any]) -> dict[str, str]:
    """Return the name of each host's Node. `variable` returns a host's value of a variable, or None."""
    names = {host: str(next(filter(None, (variable(host, name) for name in _NODE_NAMES)), host)) for host in hosts}
    for node, same in grouped((node, host) for host, node in names.items()).items():
        if len(same) > 1:
            raise SettingsError(f"{join_names(same)} are all the Node {node}. Give each its own fabric_scheduler_node.")
    return names
