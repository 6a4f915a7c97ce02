"""Read and change the objects of one namespace with kubectl."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...module_utils._common.commands import Output, find_tool
from ...module_utils._common.redaction import redact
from ...module_utils._delegate.kubectl import run_kubectl
from .._cluster.pods import PodView
from .._common.errors import RailyardError
from .._config.manifest import Object
from .._config.pod import KubeAccess

Runner = Callable[[str, list[str], str], Output]
"""Runs kubectl with a kubeconfig, arguments and input."""

_ACCESS = (
    "Access to the cluster is set by KUBECONFIG, or by fabric_kubeconfig, fabric_kube_context and "
    "fabric_kube_namespace. kubernetes/rbac.yml has the rights that Railyard needs."
)


class KubectlError(RailyardError):
    """kubectl has failed. `output` is what it said."""

    def __init__(self, arguments: tuple[str, ...], output: str, host: str = "", advice: str = _ACCESS) -> None:
        self.output = redact(" ".join(output.splitlines()[-1:] if "memcache.go" in output else output.split()))[-1000:]
        where = f" on {host}" if host else ""
        super().__init__(f"`kubectl {' '.join(arguments[:2])}` failed{where}: {self.output.rstrip('.')}. {advice}")


class Kubectl:
    def __init__(self, access: KubeAccess, runner: Runner = run_kubectl, host: str = "", advice: str = _ACCESS) -> None:
        """An error names `host`, where the runner runs kubectl, and ends with `advice`."""
        self._access, self._runner = access, runner
        self._error = partial(KubectlError, host=host, advice=advice)

    def argv(self, *arguments: str) -> list[str]:
        """Return the command line for a kubectl that the caller runs on the controller."""
        return [find_tool("kubectl") or "kubectl", *self._access.options, *arguments]

    def exec_argv(self, pod: PodView, script: str) -> list[str]:
        """Return the command line that runs a shell script in the pod's container, with its input."""
        return self.argv("exec", "--stdin", pod.name, f"--container={pod.container}", "--", "/bin/sh", "-c", script)

    def run(self, *arguments: str, stdin: str = "") -> str:
        # The runner may be on another host, whose home directory the kubeconfig's path refers to.
        options = replace(self._access, kubeconfig="").options
        output = self._runner(self._access.kubeconfig, [*options, *arguments], stdin)
        if not output.ok:
            raise self._error(arguments, output.text)
        return output.text

    def json(self, *arguments: str, stdin: str = "") -> Object:
        text = self.run(*arguments, "--output=json", stdin=stdin)
        try:
            return dict(json.loads(text or "{}"))
        except (ValueError, TypeError):
            raise self._error(arguments, f"it did not print JSON: {text[:200]!r}") from None

    def items(self, kind: str, *options: str) -> list[Object]:
        return list(self.json("get", kind, *options).get("items") or [])

    def optional_items(self, kind: str, *options: str) -> list[Object] | None:
        """Return the objects, or None if the user may not list them or the cluster has no such kind."""
        try:
            return self.items(kind, *options)
        except KubectlError:
            return None

    def create(self, item: Object, *options: str) -> Object:
        """Return the object as the API server has admitted it."""
        return self.json("create", "--filename=-", *options, stdin=json.dumps(item))
