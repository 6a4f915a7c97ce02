"""The names by which a job's pods find each other, through the cluster's DNS."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Fabric, Node
from ..._common.command import command, piped
from ..._common.text import join_names
from ..._contexts.pod import Pod
from ..._findings.finding import Fault, Finding, Severity, Step
from .containers import pod_of

POD_NAME_UNRESOLVED = Fault(
    "pod-name-unresolved",
    check="names",
    meaning="In a pod, the names that a headless Service gives to other pods do not resolve to them. "
    "A warning where the manifest shows no use of such names.",
    fix="With `hostNetwork`, set `dnsPolicy: ClusterFirstWithHostNet`. Let the pods reach the cluster's DNS.",
    jobs_see="The IPv6 network addresses of (NAME, PORT) cannot be retrieved",
    blocks=(),
    scope="job",
)

POD_SERVICE_MISSING = Fault(
    "pod-service-missing",
    check="names",
    meaning="The job's pods have a subdomain for which neither the manifest, its controller nor the namespace has a "
    "headless Service that selects them.",
    fix="Create that Service, with `clusterIP: None`.",
    jobs_see="The IPv6 network addresses of (NAME, PORT) cannot be retrieved",
    blocks=(),
    scope="job",
)

_CHECK_DNS = Step(
    "Check that the cluster's DNS pods run, that the node's pods reach them, and that no NetworkPolicy of the "
    "namespace blocks port 53."
)


def _cause(pod: Pod) -> tuple[str, Step]:
    view = pod.view
    if view.dns_policy == "None":
        text = "Put the cluster's DNS server and search domains in dnsConfig, or remove dnsPolicy."
        return "With dnsPolicy None, the pod asks only the servers in its dnsConfig.", Step(text)
    if view.dns_policy == "Default" or (view.host_network and view.dns_policy == "ClusterFirst"):
        both = " and hostNetwork" if view.dns_policy == "ClusterFirst" else ""
        return f"With dnsPolicy {view.dns_policy}{both}, the pod asks the node's DNS server.", pod.cluster_dns()
    return "The pod is set to ask the cluster's DNS.", _CHECK_DNS


def _unresolved(fabric: Fabric, node: Node, pod: Pod, peers: dict[str, str]) -> Finding | None:
    lookups = node.record.path_results.lookups if node.record.path_results else {}
    wrong = {
        name: lookup
        for name, lookup in lookups.items()
        if name in peers and not any(peers[name] in fabric.owners.get(address, ()) for address in lookup.addresses)
    }
    if not wrong:
        return None
    name, lookup = next(iter(wrong.items()))
    result = f"resolves to {join_names(lookup.addresses)}" if lookup.addresses else f"does not resolve: {lookup.error}"
    summary = f"In the pod on {node.name}, a headless Service's name for the pod on {peers[name]} {result}."
    cause, step = _cause(pod)
    severity: Severity = "error" if pod.view.job_uses_dns else "warning"
    return POD_NAME_UNRESOLVED.on(node.name, summary, step, evidence=(cause,), severity=severity)


def _missing_services(node: Node, pod: Pod) -> Iterator[Finding]:
    options = node.settings.pod.access.options if node.settings.pod else ()
    for fault in pod.view.missing_services:
        step = Step(fault.fix)
        if fault.service:
            create = piped(command("echo", fault.service), command("kubectl", *options, "apply", "--filename=-"))
            step = Step("Create the Service, and keep it with the job's manifest.", create, "controller")
        yield POD_SERVICE_MISSING.on(node.name, f"The names of the job's pods will not resolve: {fault.problem}.", step)


def rules(fabric: Fabric, _earlier: list[Finding]) -> Iterator[Finding]:
    peers = {node.record.pod.service_name: name for name, node in fabric.nodes.items() if node.record.pod}
    for node in fabric.nodes.values() if peers else ():
        if pod := pod_of(node):
            yield from _missing_services(node, pod)
            yield from filter(None, [_unresolved(fabric, node, pod, peers)])
