"""Predict which names of a job's pods the cluster's DNS will resolve."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._common.text import grouped, unique
from .._config.manifest import Manifest
from .._config.objects import Object, field_of, name_of
from .controllers.kinds import workload_of
from .job_pods import JobPod, Service, Workload

_OF_ONE_POD = re.compile(r".*(index|pod-name|controller-uid|restart-attempt|replicas|coordinator)")


class MissingService(NamedTuple):
    """A subdomain of the job's pods under which their names will not resolve."""

    problem: str
    """A clause that says why."""
    fix: str
    """A sentence that says what to do. It has the Service's manifest if one is to be added."""
    service: Object
    """The headless Service that the pods need."""
    pods: tuple[JobPod, ...]
    exists: bool
    """A Service has that name, but it is not headless or does not select the pods."""


class Answer(NamedTuple):
    """The Service that answers for a name, and the job's pods that the name leads to."""

    service: Service
    pods: tuple[JobPod, ...]
    assumes: tuple[str, ...] = ()
    """The namespaces and the cluster's domain in which alone this holds, where the file does not show them."""


class JobNames:
    """The records of a job's pods. `in_namespace` has the Services that already exist, as far as they are known."""

    def __init__(self, manifest: Manifest, workload: Workload, in_namespace: Iterable[Object] = ()) -> None:
        self._pods, self._namespace = workload.pods, manifest.namespace
        # A controller keeps a Service that exists, and applying the file replaces one.
        given = map(Service.of, (*in_namespace, *manifest.objects("Service")))
        self.services = {service.name: service for service in (*workload.services, *given)}
        self._homes = {name_of(item): field_of(item, "metadata.namespace", str) for item in manifest.objects("Service")}
        self._by_name = {pod.name: pod for pod in workload.pods}
        self._selected: dict[str, tuple[JobPod, ...]] = {}

    def add(self, service: Service) -> None:
        self.services[service.name] = service
        self._selected.pop(service.name, None)

    def _members(self, service: Service) -> tuple[JobPod, ...]:
        if service.name not in self._selected:
            self._selected[service.name] = tuple(filter(service.selects, self._pods))
        return self._selected[service.name]

    def _has_record(self, pod: JobPod) -> bool:
        service = self.services.get(pod.subdomain)
        return bool(pod.has_record and service and service.is_headless and service.selects(pod))

    def _in_namespace(self, labels: list[str]) -> Answer | None:
        """Return the answer for SERVICE or HOST.SERVICE."""
        if not 0 < len(labels) <= 2 or not (service := self.services.get(labels[-1])):
            return None
        if len(labels) == 1:
            return Answer(service, self._members(service))
        pod = self._by_name.get(labels[0])
        return Answer(service, (pod,)) if pod and pod.subdomain == service.name and self._has_record(pod) else None

    def _assuming(self, answer: Answer, namespace: str = "", domain: str = "") -> Answer:
        """Return the answer with what it takes for granted, given the namespace and the domain in the name."""
        named = {namespace, self._homes.get(answer.service.name, "")} - {"", self._namespace or "default"}
        assumes = [f"the namespace {name}" for name in sorted(named)]
        assumes += [f"a cluster with the domain {domain}"] * (domain not in ("", "cluster.local"))
        return answer._replace(assumes=tuple(assumes))

    def lookup(self, name: str, caller: JobPod) -> Answer | None:
        """Return what the cluster's DNS answers, after the pod's search domains have been tried."""
        searches = field_of(caller.template.spec, "dnsConfig.searches", list)
        for full in (name.lower(), *(f"{name.lower()}.{domain}" for domain in searches)):
            short = re.sub(r"\.svc(\..+)?$", "", full)
            *labels, last = short.split(".")
            if short == full and (answer := self._in_namespace([*labels, last])):
                return self._assuming(answer)
            # Where the file names no namespace, the job may be sent to any.
            if last and self._namespace in (last, "") and (answer := self._in_namespace(labels)):
                return self._assuming(answer, last, full[len(f"{short}.svc") :].strip("."))
        return None

    def name_of(self, pod: JobPod) -> str | None:
        """Return a name that leads to this pod alone, if it has one."""
        if self._has_record(pod):
            return f"{pod.name}.{pod.subdomain}"
        own = self.services.get(pod.name)
        headless = (item for item in ([own] if own else self.services.values()) if item.is_headless)
        return next((service.name for service in headless if self._members(service) == (pod,)), None)

    def needed_service(self, name: str, pods: Iterable[JobPod]) -> Service:
        """Return a headless Service that selects these pods, by the job's name where they have that as a label."""
        first, *others = pods
        shared = {
            key: value for key, value in first.labels.items() if all(pod.labels.get(key) == value for pod in others)
        }
        by_job = [key for key in shared if key.endswith(("/jobset-name", "/job-name"))]
        keys = sorted(by_job, key=lambda key: "jobset" not in key)[:1] or [
            key for key in shared if not _OF_ONE_POD.fullmatch(key)
        ]
        return Service(name, {key: shared[key] for key in keys})

    def missing_services(self) -> list[MissingService]:
        found = []
        for name, pods in grouped((pod.subdomain, pod) for pod in self._pods if pod.subdomain).items():
            service, needed = self.services.get(name), self.needed_service(name, pods)
            if not service:
                problem, fix = f"no Service is named {name}", f"Add this Service: `{json.dumps(needed.as_object())}`."
            elif not all(map(service.selects, pods)):
                problem = f"the Service {name} does not select them"
                fix = f"In the Service {name}, set spec.selector to `{json.dumps(needed.selector)}`"
                fix += "." if service.is_headless else " and spec.clusterIP to None. Delete it first if it exists."
            elif not service.is_headless:
                problem = f"the Service {name} is not headless"
                fix = f"In the Service {name}, set spec.clusterIP to None. Delete it first if it exists."
            else:
                continue
            found.append(MissingService(problem, fix, needed.as_object(), tuple(pods), bool(service)))
        return found

    @property
    def are_used(self) -> bool:
        """Whether the job has several pods, and they are given names in the cluster's DNS."""
        has_names = any(pod.subdomain for pod in self._pods) or any(map(self._members, self.services.values()))
        return len(self._pods) > 1 and has_names


class NameFaults(NamedTuple):
    uses_dns: bool
    """The job's pods find each other by names in the cluster's DNS."""
    missing: list[MissingService]
    dns_policies: tuple[str, ...]
    """The policies that the pods will have, which a controller may have changed from their templates'."""


def name_faults(manifest: Manifest, services_in_namespace: Iterable[Object] = ()) -> NameFaults:
    """Return whether the job's pods use the cluster's DNS, and which of their subdomains lack a Service."""
    workload = workload_of(manifest)
    names = JobNames(manifest, workload, services_in_namespace)
    # An unknown controller may make Services and labels of its own.
    is_unknown = bool(workload.unknown) and manifest.kind not in ("Pod", "pod template", "TrainJob")
    missing = names.missing_services() if not is_unknown and workload.pods[1:] else []
    if any("MASTER_ADDR" in pod.set_by_controller for pod in workload.pods):
        # The master has its own Service, so only a dynamic rendezvous or a name in the file needs the subdomain's.
        text = json.dumps(manifest.documents)
        is_dynamic = re.search(r"(?i)rdzv|elasticPolicy", text)
        missing = [item for item in missing if is_dynamic or f".{name_of(item.service)}" in text]
    uses_dns = names.are_used or is_unknown or any(pod.subdomain for pod in workload.pods)
    return NameFaults(uses_dns, missing, unique(pod.dns_policy for pod in workload.pods))
