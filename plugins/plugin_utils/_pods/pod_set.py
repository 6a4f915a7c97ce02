"""Start one pod on each of some nodes, wait for them, and delete them."""

from __future__ import annotations

import json
import re
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from .._cluster.observations import Problem
from .._cluster.pods import PodView
from .._common.command import command
from .._common.errors import RailyardError
from .._common.text import grouped
from .._config.manifest import Object, has_gpus
from .._config.values import suggest
from . import probe
from .kubectl import Kubectl, KubectlError
from .status import is_running, obstacle, pod_problem
from .view import attachments_of, view_of

Started = tuple[PodView, Problem | None]
"""A pod, and why it does not run if that is so."""

_CREATES_AT_ONCE = 8
_DELETE_S = 30
_REFUSED = re.compile(r"\((Forbidden|Invalid|BadRequest)\)|is invalid|denied (the )?request")
_NO_RIGHT = re.compile(r"cannot \w+ resource")
_PREAMBLE = re.compile(
    r'^.*?Error from server[^:]*: |error when creating "STDIN": |(pods? )?"?railyard-\w{8}[\w-]*"? (is )?', re.I
)


class Placement(NamedTuple):
    node: str
    template: Object
    """Its first container is the one that is waited for."""
    of_job: Object | None = None
    """The job's own template, which the API server must admit too."""


def _refusal(error: KubectlError) -> Problem:
    """Return why the API server did not admit a pod. Any other error stops the run."""
    if _NO_RIGHT.search(error.output) or not _REFUSED.search(error.output):
        raise error
    return pod_problem("not_admitted", _PREAMBLE.sub("", error.output))


@dataclass(frozen=True)
class PodSet:
    """Pods that a Job owns. The cluster deletes them all when that Job's deadline, their lease, has passed."""

    kubectl: Kubectl
    name: str = field(default_factory=lambda: f"railyard-{secrets.token_hex(4)}")

    @property
    def selector(self) -> str:
        return f"{probe.RUN_LABEL}={self.name}"

    @property
    def deletion(self) -> list[str]:
        """kubectl's arguments that delete the pods, and wait until their devices are free."""
        return ["delete", "jobs,services,pods", f"--selector={self.selector}", f"--timeout={_DELETE_S}s"]

    @cached_property
    def nodes(self) -> dict[str, Object] | None:
        """The cluster's Nodes by their names, or None if the user may not list them."""
        listed = self.kubectl.optional_items("nodes")
        return None if listed is None else {item["metadata"]["name"]: item for item in listed}

    def delete(self) -> str | None:
        """Delete the pods, and return a warning if some may be left."""
        try:
            self.kubectl.run(*self.deletion)
        except KubectlError as error:
            again = command(*self.kubectl.argv(*self.deletion))
            return f"Pods may be left until their lease ends: {error.output.rstrip('.')}. To delete them, run: {again}"
        return None

    def extend_lease(self, length_s: int) -> None:
        """Let the pods live until this long after their start."""
        patch = json.dumps({"spec": {"activeDeadlineSeconds": length_s}})
        self.kubectl.run("patch", "job", self.name, "--type=merge", f"--patch={patch}")

    def _dry_run(self, template: Object, node: str, priority_class: str | None) -> Object:
        pod = probe.probe_pod(template, self.name, node, None, priority_class)
        return dict(self.kubectl.create(pod, "--dry-run=server")["spec"])

    def _priority_class(self, placement: Placement) -> str | None:
        """Return a priority class with which the server has shown that the pod could not evict a job."""
        own = placement.of_job["spec"].get("priorityClassName") if placement.of_job else None
        for name in dict.fromkeys((probe.PRIORITY_CLASS, None, own)):
            try:
                spec = self._dry_run(placement.template, placement.node, name)
            except KubectlError as error:
                if re.search("(?i)priority.?class", error.output):
                    continue
                raise
            if spec.get("preemptionPolicy") == "Never" or spec.get("priority", 0) <= 0:
                return name
        raise RailyardError(
            "With this cluster's default priority, a probe pod could evict a job. Have the PriorityClass "
            f"{probe.PRIORITY_CLASS} of kubernetes/cluster.yml created."
        )

    def _admission(self, placement: Placement) -> tuple[str | None, Problem | None]:
        """Return the pod's priority class, or else why the API server refuses it."""
        try:
            if placement.of_job:
                self._dry_run(placement.of_job, placement.node, None)
            return self._priority_class(placement), None
        except KubectlError as error:
            return None, _refusal(error)

    def _neighbours(self) -> dict[str, list[str]] | None:
        """Return the other pods that have GPUs, by node, or None if the user may not list them."""
        running = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
        if (
            pods := self.kubectl.optional_items("pods", "--all-namespaces", running, f"--selector=!{probe.RUN_LABEL}")
        ) is None:
            return None
        with_gpus = (pod for pod in pods if any(map(has_gpus, pod["spec"]["containers"])))
        return grouped(
            (pod["spec"].get("nodeName"), "pod {namespace}/{name}".format(**pod["metadata"])) for pod in with_gpus
        )

    def _with_neighbours(self, created: dict[str, Started], placements: Mapping[str, Placement]) -> dict[str, Started]:
        shares = any(view.gpus < view.node_gpus for view, _problem in created.values())
        if not shares or (found := self._neighbours()) is None:
            return created
        return {
            key: (replace(view, neighbours=tuple(found[placements[key].node])), problem)
            for key, (view, problem) in created.items()
        }

    def _create_beside_pods(self, item: Object) -> Object:
        try:
            return self.kubectl.create(item)
        except KubectlError as error:
            kind, name = item["kind"], item["metadata"]["name"].removeprefix(self.name).lstrip("-")
            what = f"a copy of the file's {kind} {name}" if name else f"the {kind} that the run's pods need"
            raise RailyardError(f"The API server refuses {what}: {_refusal(error).message}.") from None

    def create(
        self, placements: Mapping[str, Placement], lease_s: int, tick: Callable[[], None], copies: Iterable[Object] = ()
    ) -> dict[str, Started]:
        """Create the copies of ConfigMaps and then the pods, and call `tick` after each pod."""
        kubectl, nodes = self.kubectl, self.nodes or {}
        attachments = attachments_of(kubectl.optional_items("network-attachment-definitions") or ())
        distinct = {repr(item[1:]): item for item in placements.values()}
        admissions = {kind: self._admission(item) for kind, item in distinct.items()}
        owner = None
        if admitted := next((distinct[kind] for kind, (_class, refusal) in admissions.items() if not refusal), None):
            job = self._create_beside_pods(probe.owner_job(self.name, admitted.template, lease_s))
            owner = self._create_beside_pods(probe.of_run(probe.headless_service(self.name), job))
            for item in copies:
                self._create_beside_pods(probe.of_run(item, job))

        def create_one(number: int, placement: Placement) -> Started:
            node, (priority, problem) = placement.node, admissions[repr(placement[1:])]
            pod = probe.probe_pod(placement.template, f"{self.name}-{number}", node, owner, priority)
            name = pod["spec"]["containers"][0]["name"]
            if self.nodes is not None and node not in nodes:
                problem = pod_problem("no_node", f"the cluster has no Node {node}.{suggest(node, nodes)}")
            try:
                pod = pod if problem else kubectl.create(pod)
            except KubectlError as error:
                problem = _refusal(error)
            tick()
            # A webhook may have added containers.
            container = next(item for item in pod["spec"]["containers"] if item["name"] == name)
            return view_of(pod, container, nodes.get(node), attachments), problem

        with ThreadPoolExecutor(_CREATES_AT_ONCE) as pool:
            results = pool.map(create_one, range(len(placements)), placements.values())
            return self._with_neighbours(dict(zip(placements, results, strict=True)), placements)

    def wait(
        self,
        created: Mapping[str, Started],
        timeout_s: float,
        tick: Callable[[list[str]], None],
        is_ready: Callable[[Object, str], bool] = is_running,
    ) -> dict[str, Started]:
        """Wait until each pod's container is ready, or it is clear why not. `tick` gets those that are waited for."""
        waiting = {key: view for key, (view, problem) in created.items() if not problem}
        failed: dict[str, Started] = {}
        since: dict[str, tuple[object, float]] = {}
        started = time.monotonic()
        while waiting:
            tick(list(waiting))
            time.sleep(min(0.5 + (time.monotonic() - started) / 10, 3))
            pods = {
                item["metadata"]["name"]: item for item in self.kubectl.items("pods", f"--selector={self.selector}")
            }
            waiting = {key: it for key, it in waiting.items() if not is_ready(pods.get(it.name, {}), it.container)}
            events = self.kubectl.items("events", "--field-selector=involvedObject.kind=Pod") if waiting else []
            by_pod, now = grouped((item["involvedObject"].get("name"), item) for item in events), time.monotonic()
            for key, view in list(waiting.items()):
                problem, patience_s = obstacle(pods.get(view.name), view, by_pod[view.name])
                if since.get(key, ("",))[0] != problem.cause:
                    since[key] = problem.cause, now
                if now - since[key][1] >= patience_s or now - started > timeout_s:
                    failed[key] = waiting.pop(key), problem
        if failed:
            # One that started later would hold its devices for nothing.
            names = (view.name for view, _problem in failed.values())
            self.kubectl.run("delete", "pods", *names, "--ignore-not-found", "--wait=false")
        return {**created, **failed}
