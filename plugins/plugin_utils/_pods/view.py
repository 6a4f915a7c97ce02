"""Describe a pod and its node for the rules."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from .._cluster.job_names import NameFaults
from .._cluster.pods import NetworkAttachment, PodView, ServiceFault
from .._common.addresses import network
from .._common.text import grouped
from .._config.manifest import Manifest, Object, PodTemplate, resources_of
from .._config.multus import NETWORKS_ANNOTATION, network_names
from .._config.objects import quantity
from .._config.volumes import has_node_shm
from . import gaps
from .assignment import untolerated


def devices(resources: Object) -> dict[str, int]:
    """Return the resources that are counted devices. The API server writes 1000 as `1k`."""
    return {name: int(quantity(name, amount)) for name, amount in resources.items() if "/" in name}


def _subnets(ipam: object) -> Iterator[str]:
    """Yield the subnets in the configuration of host-local, whereabouts or static, at whatever depth they are."""
    for cidr in re.findall(r'"(?:subnet|range|address)": "(?:[^"]*-)?([^"]+/\d+)"', json.dumps(ipam)):
        with contextlib.suppress(ValueError):
            yield str(network(cidr))


def _attachment(item: Object) -> NetworkAttachment:
    metadata, plugin = item["metadata"], {}
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
        config = json.loads(item["spec"]["config"])
        plugin = dict(config.get("plugins", [config])[0])
    resource = (metadata.get("annotations") or {}).get("k8s.v1.cni.cncf.io/resourceName", "")
    kind, master = str(plugin.get("type", "")), str(plugin.get("master", ""))
    return NetworkAttachment(metadata["name"], kind, resource, master, tuple(_subnets(plugin.get("ipam"))))


def attachments_of(items: Iterable[Object]) -> tuple[NetworkAttachment, ...]:
    return tuple(map(_attachment, items))


def _fits(spec: Object, allocatable: Object) -> bool:
    """Return whether a node has what the pod's containers request together, and what each init container does."""
    inits = spec.get("initContainers") or ()
    lasting = [*spec["containers"], *(item for item in inits if "restartPolicy" in item)]
    for together in (lasting, *([item] for item in inits)):
        requests = grouped((name, quantity(name, n)) for item in together for name, n in resources_of(item).items())
        if any(sum(amounts) > quantity(name, allocatable.get(name, 0)) for name, amounts in requests.items()):
            return False
    return True


def with_job(
    view: PodView, template: PodTemplate, manifest: Manifest, probe: Object, names: NameFaults, tried: Collection[str]
) -> PodView:
    """Add to a probe pod's view what holds only for the job's own pods. `probe` is the probe's template."""
    missing = (ServiceFault(it.problem, it.fix, "" if it.exists else json.dumps(it.service)) for it in names.missing)
    return replace(
        view,
        left_out=tuple(gaps.left_out(template, manifest, probe, tried)),
        set_by_command=gaps.set_by_command(template, manifest),
        tolerations=json.dumps(template.spec.get("tolerations") or []),
        job_uses_dns=names.uses_dns,
        missing_services=tuple(missing),
    )


def view_of(
    pod: Object, container: Object, node: Object | None = None, attachments: tuple[NetworkAttachment, ...] = ()
) -> PodView:
    """Return the view of one container of a pod. `node` is its Node, if that can be read."""
    metadata, spec, security = pod["metadata"], pod["spec"], container.get("securityContext") or {}
    status = node.get("status", {}) if node else {}
    volumes = spec.get("volumes") or ()
    annotation = str((metadata.get("annotations") or {}).get(NETWORKS_ANNOTATION, ""))
    return PodView(
        name=metadata["name"],
        container=container["name"],
        image=str(container.get("image", "")),
        service_name=f"{spec['hostname']}.{spec['subdomain']}"
        if spec.get("hostname") and spec.get("subdomain")
        else "",
        host_network=bool(spec.get("hostNetwork")),
        host_pid=bool(spec.get("hostPID")),
        node_shm=has_node_shm(spec, container),
        dns_policy=str(spec.get("dnsPolicy") or "ClusterFirst"),
        privileged=bool(security.get("privileged")),
        capabilities=tuple(map(str, (security.get("capabilities") or {}).get("add") or ())),
        resources=devices(resources_of(container)),
        networks=tuple(name.removeprefix(f"{metadata.get('namespace')}/") for name in network_names(annotation)),
        networks_annotation=annotation,
        variables=tuple(item["name"] for item in container.get("env") or ()),
        mounts={item["mountPath"]: str(item.get("name")) for item in container.get("volumeMounts") or ()},
        volumes={item["name"]: next((key for key in item if key != "name"), "emptyDir") for item in volumes},
        node_resources=devices(status.get("allocatable", {})) if node else None,
        fits_node=_fits(spec, status.get("allocatable", {})) if node else None,
        taints=tuple(untolerated(spec, node or {})),
        runtime=status.get("nodeInfo", {}).get("containerRuntimeVersion", "").partition(":")[0],
        attachments=attachments,
    )
