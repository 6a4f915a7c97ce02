"""The probe pods of one validation, as a transport that keeps their lease."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils._agent.client import POLL_S
from .._cluster.job_names import name_faults
from .._cluster.pods import PodView
from .._config.manifest import Manifest
from .._config.pod import KubeAccess
from .._config.settings import Settings
from .._engine.client import POD
from .._engine.controller import run_when_gone
from .._engine.store import Key, Store
from .._pods.assignment import templates_for
from .._pods.copies import config_map_copies
from .._pods.kubectl import Kubectl, KubectlError
from .._pods.pod_set import Placement, PodSet
from .._pods.probe import job_template, probe_template
from .._pods.runtimes import with_cluster_runtime
from .._pods.view import with_job
from .kubectl_exec import ExecTransport

_LONGEST_RUN_S, _PER_NODE_S = 7200, 10


@dataclass(frozen=True)
class Lease:
    """A run's pods, which the cluster deletes `length_s` after their start."""

    name: str
    access: KubeAccess
    python: str | None
    started_at: float
    length_s: int
    longest_pause_s: float
    """The longest time for which a run sends no message. Only a soak waits without polling."""
    watcher: int
    """The process that deletes the pods as soon as the controller has gone."""


LEASE = Key[Lease | None]("pod_lease")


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

    def _renew(self, pause_s: float) -> None:
        """Make the lease outlast a pause from now. If that fails, the next call tries again."""
        with self._renewing, self._store.lock(LEASE), contextlib.suppress(KubectlError):
            if not (lease := self._store.get(LEASE)):
                return
            pause_s = min(pause_s, lease.longest_pause_s) + POLL_S
            if (needed_s := time.time() - lease.started_at + pause_s) > lease.length_s:
                length_s = math.ceil(needed_s + pause_s / 5)
                PodSet(self._kubectl, lease.name).extend_lease(length_s)
                self._store.put(LEASE, "", replace(lease, length_s=length_s))

    def start(
        self, manifest: Manifest, nodes: Mapping[str, str], settings: Settings, progress: Callable[[list[str]], None]
    ) -> None:
        """Start a pod on the Node of each host, and store its view or why it does not run.

        `progress` gets the hosts whose pods are still starting.
        """
        pods, services = PodSet(self._kubectl), self._kubectl.items("services")
        manifest = with_cluster_runtime(manifest, self._kubectl)
        names = name_faults(manifest, services)
        of_job = templates_for(manifest.training_templates, nodes, pods.nodes or {})
        deadline_s = _deadline_s(settings, len(nodes))
        probes = {
            item.role: probe_template(item, manifest, pods.name, services, deadline_s)
            for item in manifest.training_templates
        }
        whole = {item.role: job_template(item, manifest) for item in manifest.training_templates}
        placements = {host: Placement(nodes[host], probes[it.role], whole[it.role]) for host, it in of_job.items()}
        lease_s, watcher = settings.timeouts.lease_s, run_when_gone(self._kubectl.argv(*pods.deletion))
        length_s, pause_s = math.ceil(1.2 * (lease_s + POLL_S)), lease_s + settings.soak_s * settings.acceptance
        self._store.put(
            LEASE, "", Lease(pods.name, self._access, self._python, time.time(), length_s, pause_s, watcher)
        )

        def tick(waiting: list[str]) -> None:
            self._renew(lease_s)
            progress(waiting)

        copies = config_map_copies(manifest, pods.name, probes.values())
        created = pods.create(placements, length_s, lambda: tick(list(nodes)), copies)
        tried = {item.role for item in of_job.values()}
        for host, (view, problem) in pods.wait(created, settings.timeouts.startup_s, tick).items():
            probe = placements[host].template
            role = next(role for role, other in probes.items() if other == probe)
            view = replace(with_job(view, of_job[host], manifest, probe, names, tried), role=role)
            self._store.put(POD, host, (view, problem))

    def send(self, host: str, message: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        # A poll has no lease of its own.
        self._lease_s = message.get("lease_s", self._lease_s)
        self._renew(self._lease_s)
        return super().send(host, message, timeout_s)

    def close(self) -> str | None:
        """Delete the pods, and return a warning if some may be left."""
        if not (lease := self._store.get(LEASE)):
            return None
        self._store.put(LEASE, "", None)
        if not (warning := PodSet(self._kubectl, lease.name).delete()):
            with contextlib.suppress(OSError):
                os.killpg(lease.watcher, signal.SIGTERM)
        return warning
