"""Decide which of a job's templates is tried on which node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from .._config.manifest import Object, PodTemplate
from .._config.objects import field_of, items_of

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_HOSTNAME = "kubernetes.io/hostname"


def _tolerates(toleration: Object, taint: Object) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")


def untolerated(spec: Object, node: Object) -> Iterator[str]:
    """Yield the node's taints that keep the pod off it, as `key: value`."""
    tolerations = items_of(spec, "tolerations")
    for taint in node.get("spec", {}).get("taints", ()):
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(it, taint) for it in tolerations):
            yield f"{taint['key']}: {taint.get('value', '')}"


def _is_meant_for(spec: Object, name: str, node: Object) -> bool:
    """Return whether the pod's selectors admit the node. Of a Node that cannot be read, only the name counts."""
    labels = field_of(node, "metadata.labels", dict) if node else {_HOSTNAME: name}

    def holds(rule: Object) -> bool:
        key, operator = field_of(rule, "key", str), field_of(rule, "operator", str)
        is_listed = labels.get(key) in field_of(rule, "values", list)
        results = {"In": is_listed, "NotIn": not is_listed, "Exists": key in labels, "DoesNotExist": key not in labels}
        return results.get(operator, True) or not (node or key in labels)

    selector = (
        {"key": key, "operator": "In", "values": [it]} for key, it in field_of(spec, "nodeSelector", dict).items()
    )
    terms = items_of(spec, f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms") or [{}]
    return (
        spec.get("nodeName") in (None, "", name)
        and all(map(holds, selector))
        and any(all(map(holds, items_of(term, "matchExpressions"))) for term in terms)
    )


def templates_for(
    templates: Sequence[PodTemplate], hosts: Mapping[str, str], nodes: Mapping[str, Object]
) -> dict[str, PodTemplate]:
    """Return each host's template, given the name of its Node and the Nodes that can be read.

    The template with the most replicas gets the hosts that the others leave. Each of those gets the host that suits it
    best, unless it is meant only for other nodes, and for its further replicas the hosts that suit only it.
    """

    def suits(template: PodTemplate, host: str) -> tuple[bool, bool]:
        node = nodes.get(hosts[host], {})
        return _is_meant_for(template.spec, hosts[host], node), not any(untolerated(template.spec, node))

    def belongs_elsewhere(template: PodTemplate) -> bool:
        has_place = not nodes or any(_is_meant_for(template.spec, *item) for item in nodes.items())
        return has_place and not any(suits(template, host)[0] for host in hosts)

    *others, common = sorted(templates, key=lambda item: item.replicas)
    others = [item for item in others if not belongs_elsewhere(item)]
    further = [item for item in others for _replica in range(1, min(item.replicas, len(hosts)))]
    chosen: dict[str, PodTemplate] = {}
    for index, template in enumerate((*others, *further)):
        if len(free := [host for host in hosts if host not in chosen]) < 2:
            break
        best = max(free, key=lambda host: (suits(template, host), -sum(suits(common, host))))
        if index < len(others) or suits(template, best) > suits(common, best):
            chosen[best] = template
    return {host: chosen.get(host, common) for host in hosts}
