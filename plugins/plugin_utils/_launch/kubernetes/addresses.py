"""Check that the names by which a job's pods look for each other will resolve, and to the right pod."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ..._cluster.job_pods import JobPod, Service
from ..._common.addresses import parse_ip_literal
from ..._common.text import grouped, join_names, unique
from ..._config.objects import field_of, name_of
from ..._findings.finding import Finding, Severity, Step
from ..._validation.diagnose.pod_names import POD_NAME_UNRESOLVED
from ..cluster_view import is_loopback_or_any
from ..launchers.accelerate import Accelerate
from ..launchers.launcher import RELAUNCH, Endpoint, Launcher
from ..launchers.torchrun import Torchrun
from ..rules.master import MASTER_ADDRESS
from ..words import is_known
from .steps import context_of, for_pods, hosts_of
from .view import PodsView

NO_SUCH_NAME = "is not a name that any of the job's Services gives"
_LIKE_A_POD = re.compile(r"[\w-]+-\d+(\..*)?")


def _is_loopback(name: str) -> bool:
    return name in ("localhost", "") or bool((address := parse_ip_literal(name)) and is_loopback_or_any(address))


def _is_address(name: str) -> bool:
    return _is_loopback(name) or bool(parse_ip_literal(name))


def _agent(job: Launcher) -> Torchrun | None:
    """Return the torchrun of a job whose rendezvous is not static."""
    agent = job.agent if isinstance(job, Accelerate) else getattr(job, "inner", job)
    return agent if isinstance(agent, Torchrun) and job.known(lambda: agent.backend != "static") else None


def repair_services(view: PodsView, evidence: tuple[str, ...]) -> list[Finding]:
    """Return a finding for each missing Service, and add those Services so that the other rules do not repeat it."""
    findings = []
    for missing in view.names.missing_services():
        name = name_of(missing.service)
        summary = f"The pods have the subdomain {name}, but their names will not resolve, since {missing.problem}."
        own = () if missing.exists else evidence
        findings.append(Finding(POD_NAME_UNRESOLVED, hosts_of(missing.pods), summary, (Step(missing.fix),), own))
        view.names.add(Service.of(missing.service))
    return findings


def _dns_policies(view: PodsView, pods: list[JobPod]) -> Iterator[Finding]:
    for policy, own in grouped((pod.dns_policy, pod) for pod in pods if pod.asks_node_resolver).items():
        cause = (
            "hostNetwork and without dnsPolicy ClusterFirstWithHostNet"
            if policy == "ClusterFirst"
            else "dnsPolicy Default"
        )
        summary = f"With {cause}, a pod asks its node's DNS server, which does not know the names of the job's pods."
        example = next((pod for pod in pods if pod.host_network), own[0])
        step = for_pods(view.manifest, own, context_of(example).cluster_dns())
        yield Finding(POD_NAME_UNRESOLVED, hosts_of(own), summary, (step,))


def name_findings(
    view: PodsView, jobs: list[Launcher], of_services: list[Finding], gaps: list[str]
) -> Iterator[Finding]:
    """Yield the faults of the cluster's DNS. They are warnings if no pod is seen to depend on it."""
    asked = [
        (process.host, answer.service.name)
        for job in jobs
        for process, endpoint in job.known_endpoints.items()
        if not _is_address(endpoint.address)
        and (answer := view.names.lookup(endpoint.address, view.pods[process.host]))
    ]
    callers = {
        host for job in jobs if _agent(job) and job.hosts[1:] for host in job.hosts if not view.pods[host].host_network
    }
    if hostfile := view.workload.hostfile:
        callers |= {hostfile.launcher.name}
    # A rendezvous and a hostfile have the pods' full names. Otherwise only the master's name may be in a subdomain.
    needs_subdomain = bool(callers or {pod.subdomain for pod in view.workload.pods} & {name for _host, name in asked})
    callers |= {host for host, _name in asked}
    if view.manifest.kind == "PyTorchJob":
        # The operator gives each worker an init container that waits for the master's name.
        callers |= {pod.name for pod in view.workload.pods[1:] if "MASTER_ADDR" in pod.set_by_controller}
    if not (callers or view.names.are_used):
        return
    severity: Severity = "error" if callers else "warning"
    pods = [pod for pod in view.workload.pods if pod.name in callers or not callers]
    yield from (replace(finding, severity="error" if needs_subdomain else "warning") for finding in of_services)
    yield from (replace(finding, severity=severity) for finding in _dns_policies(view, pods))
    if any(pod.dns_policy == "None" for pod in pods):
        gaps.append("with dnsPolicy None, whether the pods' DNS server knows the cluster's names is not checked")


def _give_names(view: PodsView, pods: list[JobPod]) -> Iterator[Step]:
    """Yield the steps that give pods names in the cluster's DNS, and take those as done."""
    if not all(pod.has_record for pod in pods):
        yield Step(f"In the Job's spec, set `completionMode: Indexed` and `completions: {len(pods)}`.")
    fitting = (item.name for item in view.names.services.values() if item.is_headless and all(map(item.selects, pods)))
    if not (subdomain := pods[0].subdomain or next(fitting, "")):
        subdomain = name_of(view.manifest.job) + "-pods" * (name_of(view.manifest.job) in view.names.services)
        view.names.add(service := view.names.needed_service(subdomain, pods))
        yield Step(f"Add this Service: `{json.dumps(service.as_object())}`.")
    if not pods[0].subdomain and view.manifest.kind == "StatefulSet":
        yield Step(f"Set spec.serviceName to {subdomain}.")
    elif not pods[0].subdomain:
        step = context_of(pods[0]).patch("Give the pods names under their headless Service.", subdomain=subdomain)
        yield for_pods(view.manifest, pods, step)
    for pod in pods:
        pod.subdomain, pod.has_record = subdomain, True


def _problem(view: PodsView, job: Launcher, caller: JobPod, endpoint: Endpoint) -> str | None:
    """Return why the endpoint does not lead from a pod to the store. If that cannot be told, add a gap."""
    name, store = endpoint.address, view.pods[job.store_host]
    if _is_loopback(name):
        return None if caller is store else "is loopback, so it connects to itself"
    answer = None if parse_ip_literal(name) else view.names.lookup(name, caller)
    if (targets := view.targets(caller, name)) and targets != (store,):
        return f"leads to {join_names(hosts_of(targets))}"
    if answer and targets and not answer.service.is_headless:
        if endpoint.port and endpoint.port not in answer.service.ports:
            return f"is a Service that does not forward port {endpoint.port}"
        job.gaps += [f"whether a pod hosts the store behind the cluster IP of {name} is not checked"] * bool(
            _agent(job)
        )
    if answer and targets and answer.assumes:
        job.gaps.append(f"{name} resolves only in {join_names(answer.assumes)}, which was assumed for the job")
    has_probe = any(item.keys() & {"readinessProbe", "startupProbe"} for item in store.template.spec["containers"])
    if answer and targets and answer.service.needs_ready and has_probe and caller is not store:
        job.gaps.append(f"{name} resolves only once its pod is ready, and when its probe passes is not known")
    if targets:
        return None
    # The store of a dynamic rendezvous may be outside the job, and a pod on the host network has its node's names.
    is_like_a_pod = _LIKE_A_POD.fullmatch(name) and (
        not store.host_network or name.startswith(name_of(view.manifest.job))
    )
    is_outside = (_agent(job) or store.host_network) and not is_like_a_pod
    if parse_ip_literal(name) or is_outside or field_of(caller.template.spec, "hostAliases", list):
        job.gaps.append(f"the store's address {name} is not a name of the job's pods, so it is not checked")
        return None
    return "is a Service that selects none of the job's pods" if answer else NO_SUCH_NAME


def _store(view: PodsView, job: Launcher) -> Iterator[Finding]:
    known = {process: endpoint for process, endpoint in job.known_endpoints.items() if is_known(endpoint.address)}
    if not known:
        return
    store, pods = view.pods[job.store_host], [view.pods[host] for host in job.hosts]
    port = next((endpoint.port for process, endpoint in known.items() if process.host == store.name), 0)
    problems = []
    for process, endpoint in known.items():
        if problem := _problem(view, job, view.pods[process.host], endpoint):
            problems.append((f"{endpoint.address} {problem}", process.host))
        elif endpoint.port and port not in (0, endpoint.port):
            problems.append((f"{endpoint} does not use the store's port, {port}", process.host))
    if not problems:
        return
    steps = [] if view.names.name_of(store) else list(_give_names(view, pods))
    name = view.names.name_of(store) or store.name
    if (
        any(
            view.targets(view.pods[item.host], end.address) != (store,) or end.port != port
            for item, end in known.items()
        )
        or not steps
    ):
        job.set_endpoint(Endpoint(name, port))
        steps.append(RELAUNCH)
    for problem, callers in grouped(problems).items():
        summary = f"The store will be on {store.name}. For {join_names(unique(callers))}, its address {problem}."
        yield Finding(MASTER_ADDRESS, (store.name,), summary, tuple(steps), affected=unique(callers))


def _rendezvous(view: PodsView, job: Launcher, agent: Torchrun) -> Iterator[Finding]:
    """Check that c10d will have a host, and that the names which it hands out resolve."""
    pods, first = [view.pods[host] for host in job.hosts], agent.first
    if agent.backend != "c10d":
        job.gaps.append(f"the {agent.backend} rendezvous is not checked")
    elif agent.configured_as_host(first) is False:
        summary = f"No pod will host the store. It should be {first.host}, but it has is_host=0."
        yield MASTER_ADDRESS.on(first.host, summary, Step("Remove is_host from the rendezvous's configuration."))
    nameless = [pod for pod in pods if view.names.name_of(pod) not in (pod.name, f"{pod.name}.{pod.subdomain}")]
    if not pods[1:]:
        return
    if any(pod.host_network for pod in pods):
        job.gaps.append("on the host network the rendezvous uses the nodes' own host names, which are not checked")
    elif nameless and not all(own.word("local-addr") for own in agent.values.values()):
        summary = "The rendezvous hands out the pods' own host names, which no Service makes resolve."
        yield Finding(POD_NAME_UNRESOLVED, hosts_of(nameless), summary, tuple(_give_names(view, nameless)))


def rules(view: PodsView, job: Launcher) -> Iterator[Finding]:
    yield from job.attempt(_store, view, job)
    if agent := _agent(job):
        yield from job.attempt(_rendezvous, view, job, agent)
