"""Read and change a Kubernetes cluster through kubectl."""

from __future__ import annotations

import json
from collections.abc import Iterable

from ....module_utils._configure.managed_files import Edit
from ..._config.pod import KubeAccess
from ..._pods.kubectl import Kubectl, Runner
from .capacity import ClusterStatus
from .manifests import KIND_LABEL, NAMESPACE, Object, Plugin, as_objects, as_yaml, from_objects, is_ours
from .options import Options
from .others import other_kind, served_nodes
from .plan import DeployedState

_ACCESS = (
    "Access to the cluster is set by device_plugins_kubectl_host, device_plugins_kubeconfig and "
    "device_plugins_context; device_plugins_mode=render needs none."
)
_OURS = f"--selector={KIND_LABEL}"
# Fields that others have added stay. Those that Railyard sets are reclaimed.
_APPLY = ("apply", "--server-side", "--force-conflicts", "--field-manager=railyard", "--filename=-")
_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def _title(item: Object) -> str:
    return f"{item['kind'].lower()}/{item['metadata']['name']}"


def _comparable(item: Object | None) -> str:
    if not item:
        return ""
    # A copy, with sorted keys.
    copy = json.loads(json.dumps(item, sort_keys=True))
    copy.pop("status", None)
    for key in _BOOKKEEPING:
        copy["metadata"].pop(key, None)
    copy["metadata"].get("annotations", {}).pop("deprecated.daemonset.template.generation", None)
    return as_yaml([copy])


class Api:
    """Manifests as objects in a cluster."""

    def __init__(self, run: Runner, options: Options) -> None:
        access = KubeAccess(options.kubeconfig, options.context, NAMESPACE)
        self.kubectl = Kubectl(access, run, options.kubectl_host or "the controller", _ACCESS)
        self._live: list[Object] = []

    def _nodes(self) -> dict[str, Object]:
        return {item["metadata"]["name"]: item for item in self.kubectl.items("nodes")}

    def existing(self) -> DeployedState:
        nodes, others = self._nodes(), {}
        daemon_sets = self.kubectl.items("daemonsets", "--all-namespaces")
        self._live = [*filter(is_ours, daemon_sets), *self.kubectl.items("configmaps", _OURS)]
        for item in daemon_sets:
            if kind := other_kind(item):
                namespace, labels = item["metadata"]["namespace"], item["spec"]["selector"].get("matchLabels", {})
                selector = ",".join(f"{key}={value}" for key, value in labels.items())
                pods = self.kubectl.items("pods", f"--namespace={namespace}", f"--selector={selector}")
                for node in served_nodes(item, pods, nodes):
                    others[kind, node] = f"the DaemonSet {namespace}/{item['metadata']['name']}"
        return DeployedState(from_objects(self._live), nodes, others)

    def update(self, plugins: Iterable[Plugin], check_mode: bool) -> list[Edit]:
        """Apply the plugins and return what changed. Call `existing` first.

        The server's dry run shows what would change, and rejects a bad object before anything does.
        """
        live = {_title(item): item for item in self._live}
        wanted: list[Object] = []
        unwanted: list[str] = []
        for plugin in plugins:
            if plugin.members:
                wanted += as_objects(plugin)
            else:
                unwanted += [title for title in map(_title, reversed(as_objects(plugin))) if title in live]
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": wanted})
        response = self.kubectl.json(*_APPLY, "--dry-run=server", stdin=listing) if wanted else {"items": []}
        # kubectl prints a single object without a list.
        results = response.get("items", [response])
        after = dict.fromkeys(unwanted, "") | {_title(item): _comparable(item) for item in results}
        versions = (Edit(title, _comparable(live.get(title)), text) for title, text in after.items())
        changes = [change for change in versions if change.old != change.new]
        if unwanted and not check_mode:
            self.kubectl.run("delete", *unwanted, "--ignore-not-found", "--wait=false")
        if any(change.new for change in changes) and not check_mode:
            self.kubectl.run(*_APPLY, stdin=listing)
        return changes

    def status(self) -> ClusterStatus:
        # Pods first: a capacity that was read before the pod started would be the old pod's.
        pods = self.kubectl.items("pods", _OURS)
        return ClusterStatus(self._nodes(), pods)

    def refusals(self) -> dict[str, str]:
        """Return the last reason why each DaemonSet's pods could not be created."""
        wanted = "--field-selector=reason=FailedCreate,involvedObject.kind=DaemonSet"
        events = self.kubectl.items("events", wanted)
        events.sort(key=lambda item: item.get("lastTimestamp") or "")
        return {item["involvedObject"]["name"]: item.get("message", "") for item in events}
