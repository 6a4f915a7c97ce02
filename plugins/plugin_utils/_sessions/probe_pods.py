"""Start the probe pods of one validation, keep their lease, and delete them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import secrets
import signal
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._agent.client import POLL_S
from ...module_utils._common.commands import find_tool
from .._cluster.observations import Problem
from .._cluster.pods import PodView
from .._common.errors import RailyardError
from .._common.text import grouped
from .._config.manifest import Manifest, Object
from .._config.pod import KubeAccess
from .._config.settings import Settings
from .._config.values import suggest
from .._engine.client import POD
from .._engine.controller import run_when_gone
from .._engine.store import Key, Store
from .._pods import probe
from .._pods.kubectl import Kubectl, KubectlError
from .._pods.status import is_running, obstacle, pod_problem
from .._pods.view import attachments_of, view_of
from .kubectl_exec import ExecTransport

Progress = Callable[[list[str]], None]
"""Gets the hosts whose pods are still starting."""

_CREATES_AT_ONCE = 8
_LONGEST_RUN_S, _PER_NODE_S = 7200, 10
_DELETE_S = 30
_REFUSED = re.compile(r"\((Forbidden|Invalid|BadRequest)\)|is invalid|denied (the )?request")
_NO_RIGHT = re.compile(r"cannot \w+ resource")


@dataclass(frozen=True)
class Lease:
    """The Job that owns a run's pods. The cluster deletes it `length_s` after its start."""

    name: str
    access: KubeAccess
    python: str | None
    started_at: float
    length_s: int
    watcher: int
    """The process that deletes the pods as soon as the controller has gone."""


LEASE = Key[Lease | None]("pod_lease")


def _refusal(error: KubectlError) -> Problem:
    """Return why the API server did not admit a pod. Any other error stops the run."""
    if _NO_RIGHT.search(error.output) or not _REFUSED.search(error.output):
        raise error
    return pod_problem(
        "not_admitted", re.sub(r'Error from server[^:]*: |error when creating "STDIN": ', "", error.output)
    )


def _priority_class(kubectl: Kubectl, template: Object, node: str, own: str | None) -> str | None:
    """Return a priority class with which a probe cannot evict a job."""
    for name in dict.fromkeys((probe.PRIORITY_CLASS, None, own)):
        pod = probe.probe_pod(template, template["spec"]["subdomain"], node, None, name)
        try:
            spec = kubectl.create(pod, "--dry-run=server")["spec"]
        except KubectlError as error:
            if "PriorityClass" in error.output:
                continue
            if name in (probe.PRIORITY_CLASS, None):
                # The real pods will be refused too, and each node gets the finding.
                return name
            break
        if spec.get("preemptionPolicy") == "Never" or spec.get("priority", 0) <= 0:
            return name
    raise RailyardError(
        "With this cluster's default priority, a probe pod could evict a job. Have the PriorityClass "
        f"{probe.PRIORITY_CLASS} of kubernetes/cluster.yml created."
    )


def _deadline_s(settings: Settings, hosts: int) -> int:
    """Return the time after which the kubelet ends a pod, even if its lease is renewed or the control plane is down."""
    longest_s = _LONGEST_RUN_S + _PER_NODE_S * hosts + sum(check.timeout_s for check in settings.site_checks)
    return math.ceil(settings.timeouts.startup_s + longest_s + settings.soak_s * settings.acceptance)


class ProbePods(ExecTransport):
    """A NodeTransport to pods that it has made. Its state is in the store, so each step may run in another process."""

    def __init__(self, store: Store, access: KubeAccess, python: str | None) -> None:
        self._store, self._access, self._python = store, access, python
        self._renewing, self._lease_s = threading.Lock(), 0.0
        super().__init__(Kubectl(access), self._view, python)

    @classmethod
    def of_run(cls, store: Store) -> ProbePods | None:
        """Return the pods that an earlier step has started."""
        lease = store.get(LEASE)
        return cls(store, lease.access, lease.python) if lease else None

    def _view(self, host: str) -> PodView:
        started = self._store.get(POD, host)
        assert started
        return started[0]

    def _deletion(self, run: str) -> list[str]:
        return ["delete", "jobs,services,pods", f"--selector={probe.RUN_LABEL}={run}", f"--timeout={_DELETE_S}s"]

    def _own(self, run: str, template: Object) -> Object:
        """Create the Job and the Service, and return the Service, which is to own the pods."""
        argv = [find_tool("kubectl") or "kubectl", *self._kubectl.options, *self._deletion(run)]
        lease = Lease(
            run, self._access, self._python, time.time(), math.ceil(self._lease_s + POLL_S), run_when_gone(argv)
        )
        self._store.put(LEASE, "", lease)
        job = self._kubectl.create(probe.owner_job(run, template, lease.length_s))
        return self._kubectl.create(probe.headless_service(run, job))

    def _renew(self) -> None:
        """Make the lease last for `_lease_s` from now. If that fails, the next call tries again."""
        with self._renewing, self._store.lock(LEASE), contextlib.suppress(KubectlError):
            if not (lease := self._store.get(LEASE)):
                return
            if (needed_s := time.time() - lease.started_at + self._lease_s) > lease.length_s:
                length_s = math.ceil(needed_s + max(self._lease_s / 5, POLL_S))
                patch = json.dumps({"spec": {"activeDeadlineSeconds": length_s}})
                self._kubectl.run("patch", "job", lease.name, "--type=merge", f"--patch={patch}")
                self._store.put(LEASE, "", replace(lease, length_s=length_s))

    def start(self, manifest: Manifest, nodes: Mapping[str, str], settings: Settings, progress: Progress) -> None:
        """Start a pod on the Node of each host, and store its view or why it does not run."""
        kubectl, run = self._kubectl, f"railyard-{secrets.token_hex(4)}"
        self._lease_s, deadline_s = settings.timeouts.lease_s, _deadline_s(settings, len(nodes))
        services, listed = kubectl.items("services"), kubectl.optional_items("nodes")
        known = {item["metadata"]["name"]: item for item in listed or ()}
        attachments = attachments_of(kubectl.optional_items("network-attachment-definitions") or ())
        of_job = probe.templates_for(manifest, list(nodes))
        templates = {
            host: probe.probe_template(item, manifest, run, services, deadline_s) for host, item in of_job.items()
        }
        first = next(iter(nodes))
        priority = _priority_class(kubectl, templates[first], nodes[first], of_job[first].spec.get("priorityClassName"))
        owner, refusal = None, None
        try:
            owner = self._own(run, templates[first])
        except KubectlError as error:
            refusal = _refusal(error)

        def create(number: int, host: str) -> tuple[PodView, Problem | None]:
            node, problem = nodes[host], refusal
            pod = probe.probe_pod(templates[host], f"{run}-{number}", node, owner, priority)
            if listed is not None and node not in known:
                problem = pod_problem("no_node", f"the cluster has no Node {node}.{suggest(node, known)}")
            try:
                pod = pod if problem else kubectl.create(pod)
            except KubectlError as error:
                problem = _refusal(error)
            self._renew()
            name = of_job[host].container["name"]
            container = next(item for item in pod["spec"]["containers"] if item["name"] == name)
            view = view_of(pod, container, known.get(node), attachments)
            return replace(view, tolerations=json.dumps(of_job[host].spec.get("tolerations") or [])), problem

        with ThreadPoolExecutor(_CREATES_AT_ONCE) as pool:
            started = dict(zip(nodes, pool.map(create, range(len(nodes)), nodes), strict=True))
        views = {host: view for host, (view, problem) in started.items() if not problem}
        problems = self._wait(run, views, settings.timeouts.startup_s, progress)
        self._store.put_many(POD, {host: (view, problems.get(host, own)) for host, (view, own) in started.items()})
        # One that started later would hold its GPUs for nothing.
        if given_up := [views[host].name for host in problems]:
            kubectl.run("delete", "pods", *given_up, "--ignore-not-found", "--wait=false")

    def _wait(self, run: str, views: dict[str, PodView], timeout_s: float, progress: Progress) -> dict[str, Problem]:
        """Wait until each pod runs, or it is clear why it does not."""
        waiting, problems, started = dict(views), {}, time.monotonic()
        since: dict[str, tuple[object, float]] = {}
        while waiting:
            progress(list(waiting))
            time.sleep(min(0.5 + (time.monotonic() - started) / 10, 3))
            self._renew()
            listed = self._kubectl.items("pods", f"--selector={probe.RUN_LABEL}={run}")
            pods = {item["metadata"]["name"]: item for item in listed}
            for host, view in list(waiting.items()):
                if view.name in pods and is_running(pods[view.name], view.container):
                    del waiting[host]
            events = self._kubectl.items("events", "--field-selector=involvedObject.kind=Pod") if waiting else []
            by_pod, now = grouped((item["involvedObject"].get("name"), item) for item in events), time.monotonic()
            for host, view in list(waiting.items()):
                problem, patience_s = obstacle(pods.get(view.name), view, by_pod[view.name])
                if since.get(host, ("",))[0] != problem.cause:
                    since[host] = problem.cause, now
                if now - since[host][1] >= patience_s or now - started > timeout_s:
                    problems[host] = problem
                    del waiting[host]
        return problems

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        self._lease_s = max(message.get("lease_s", self._lease_s), POLL_S)
        self._renew()
        return super().send(host, message, timeout_s)

    def close(self) -> str | None:
        """Delete the pods and wait until their GPUs are free. Return a warning if some may be left."""
        if not (lease := self._store.get(LEASE)):
            return None
        self._store.put(LEASE, "", None)
        try:
            self._kubectl.run(*self._deletion(lease.name))
        except KubectlError as error:
            left = f"Pods with the label {probe.RUN_LABEL}={lease.name} may be left until their lease ends"
            return f"{left}, or their node responds: {error.output}"
        with contextlib.suppress(OSError):
            os.killpg(lease.watcher, signal.SIGTERM)
        return None
