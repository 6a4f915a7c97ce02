"""The pods and Services that a job's controller will make, in the terms that all controllers share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .._common.errors import SettingsError
from .._config.manifest import PodTemplate
from .._config.objects import Object, field_of, items_of, name_of

_MAX_PODS = 10_000


def pod_count(count: int, before: int = 0) -> int:
    """Return the count of some pods, unless there are too many together with those before them."""
    if not 0 <= count <= _MAX_PODS - before:
        raise SettingsError(f"The job must have from 0 to {_MAX_PODS} pods.")
    return count


@dataclass(eq=False)
class JobPod:
    """One replica, as its controller completes it."""

    name: str
    """Its host name in the cluster's DNS. A Job adds a random suffix to make the pod's own name."""
    template: PodTemplate
    container: Object
    """The container that runs the job."""
    labels: dict[str, str]
    annotations: dict[str, str]
    env: list[Object]
    """The container's `env`, with what the controller adds."""
    subdomain: str
    dns_policy: str
    group: str = ""
    """The batch Job that it belongs to, if any. Its name then has a random suffix."""
    has_record: bool = True
    """Its spec has `name` as the host name, without which a headless Service has no record for it."""
    set_by_controller: dict[str, str] = field(default_factory=dict)
    """The controller's variables, each with the job's field that decides it, if one does."""

    @classmethod
    def of(cls, name: str, template: PodTemplate, labels: dict[str, str], container: str = "") -> JobPod:
        """Return a pod of the template with these further labels. `container` is the one that its controller uses."""
        spec, metadata = template.spec, template.metadata
        main = next((item for item in spec["containers"] if item["name"] == container), template.container)
        given, annotations = (
            {key: str(value) for key, value in field_of(metadata, part, dict).items()}
            for part in ("labels", "annotations")
        )
        subdomain, policy = field_of(spec, "subdomain", str), field_of(spec, "dnsPolicy", str) or "ClusterFirst"
        return cls(name, template, main, given | labels, annotations, list(items_of(main, "env")), subdomain, policy)

    @property
    def host_network(self) -> bool:
        return bool(field_of(self.template.spec, "hostNetwork", bool))

    @property
    def asks_node_resolver(self) -> bool:
        """Whether it gets the node's resolv.conf, and so cannot resolve the names of Services."""
        return self.dns_policy == "Default" or (self.host_network and self.dns_policy == "ClusterFirst")

    def add_variables(self, variables: dict[str, object], source: str = "") -> None:
        """Add variables after the template's, which they override. `source` is the job's field that decides them."""
        self.env += ({"name": name, "value": str(value)} for name, value in variables.items())
        self.set_by_controller |= dict.fromkeys(variables, source)


class Service(NamedTuple):
    name: str
    selector: dict[str, str]
    is_headless: bool = True
    ports: tuple[object, ...] = ()
    """The ports that a Service with a cluster IP forwards."""
    needs_ready: bool = False
    """It has records only for pods that are ready."""

    @classmethod
    def of(cls, item: Object) -> Service:
        selector = {key: str(value) for key, value in field_of(item, "spec.selector", dict).items()}
        ports = tuple(port.get("port") for port in items_of(item, "spec.ports"))
        is_headless = "None" in (field_of(item, "spec.clusterIP", str), *field_of(item, "spec.clusterIPs", list))
        return cls(
            name_of(item), selector, is_headless, ports, not field_of(item, "spec.publishNotReadyAddresses", bool)
        )

    def selects(self, pod: JobPod) -> bool:
        return bool(self.selector) and self.selector.items() <= pod.labels.items()

    def as_object(self) -> Object:
        """Return the manifest of the Service as a headless one, whose names resolve before the pods are ready."""
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": self.selector}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": self.name}, "spec": spec}


class Hostfile(NamedTuple):
    """The hostfile that a controller mounts in the pod that runs mpirun."""

    launcher: JobPod
    hosts: dict[str, JobPod]
    slots: int
    slots_field: str
    """The job's field that gives the slots."""
    is_hydra: bool = False
    path: str = "/etc/mpi/hostfile"

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(f"{name}{':' if self.is_hydra else ' slots='}{self.slots}" for name in self.hosts)


class Refusal(NamedTuple):
    """Why the API server or the controller will not start the job, and what to change."""

    problem: str
    fix: str


@dataclass
class Workload:
    pods: list[JobPod]
    services: list[Service] = field(default_factory=list)
    """Those that the controller makes."""
    is_one_job: bool = False
    """The controller hands the pods each other's names, so they cannot be independent runs."""
    hostfile: Hostfile | None = None
    volumes: tuple[str, ...] = ()
    """The names of the volumes that the controller adds."""
    refusals: list[Refusal] = field(default_factory=list)
    queued: dict[str, Refusal] = field(default_factory=dict)
    """The batch Jobs that do not run all their pods at once."""
    starts_after: list[tuple[str, str]] = field(default_factory=list)
    """Pairs of roles, of which the first starts once the second is complete."""
    longest_name: int = 63
    """How many characters a pod's host name may have."""
    unknown: str = ""
    """Why the pods' variables are not known, if they are not."""
