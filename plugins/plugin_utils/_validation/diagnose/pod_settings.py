"""Where a pod gets a variable or a limit, and how to change it there."""

from __future__ import annotations

from collections.abc import Iterator

from ..._cluster.topology import Node
from ..._common.text import unique
from ..._contexts.pod import Pod
from ..._findings.finding import Provision, Step

_LISTS_INTERFACES = {"NCCL_SOCKET_IFNAME": "=", "GLOO_SOCKET_IFNAME": ""}
"""What precedes the list, for the library to match names exactly."""


def _socket_interfaces(node: Node) -> tuple[str, ...]:
    """Return the rails' interfaces where sockets carry the data, and else that of the cluster's own network."""
    rails = unique(item.interface for item in node.rail_addresses)
    routes = (route for route in node.job.network.routes if route.destination in ("0.0.0.0/0", "::/0"))
    default = unique(route.interface for route in sorted(routes, key=lambda route: route.metric) if route.interface)
    return (default or rails)[:1] if node.rail_ports or not rails else rails


def interface_step(node: Node, pod: Pod, name: str) -> Step | None:
    """Return the step that gives a variable the pod's right interfaces, if it is one that names interfaces.

    A value in the manifest wins over the image's and over nccl.conf, so this works wherever the wrong one comes from.
    """
    if name not in _LISTS_INTERFACES or name in node.settings.job_env_names or not (names := _socket_interfaces(node)):
        return None
    return pod.pass_variable(name, _LISTS_INTERFACES[name] + ",".join(names))


def is_from_node(node: Node, pod: Pod, name: str) -> bool:
    """Return whether the variable is in a file of the node that is meant for the pod's network."""
    line = node.nccl.settings[name].line
    return bool(
        line and pod.view.host_network and pod.view.volumes.get(pod.view.mounts.get(line.path, "")) == "hostPath"
    )


def origin(node: Node, pod: Pod, name: str) -> tuple[str, list[Step]]:
    """Return where the pod's variable is set, and the steps that remove it there."""
    if name in pod.view.variables:
        return "the manifest", [pod.remove_variable(name)]
    if line := node.nccl.settings[name].line:
        volume = pod.view.mounts.get(line.path)
        where = f"{line} in the volume {volume}" if volume else f"{line} in the pod"
    else:
        where = "the image or the manifest's envFrom"
    return where, [Step(f"Remove {name} from {where}.")]


def limit_causes(node: Node, pod: Pod, item: str) -> Iterator[tuple[str, Step | Provision]]:
    """Yield the cause of a low limit with each step that raises it."""
    runtime, view = pod.view.runtime or "the container runtime", pod.view
    cause = f"A pod cannot set the limit. It has that of {runtime} on {node.name}."
    has_capability = view.privileged or bool({"IPC_LOCK", "CAP_IPC_LOCK", "ALL"} & set(view.capabilities))
    if item == "memlock" and node.job.uid == 0 and not has_capability:
        text = "Let root in the pod lock any amount. Where Pod Security forbids that, provision with the tag `memlock`."
        yield cause, pod.patch(text, {"securityContext": {"capabilities": {"add": [*view.capabilities, "IPC_LOCK"]}}})
        return
    if item == "memlock" and has_capability:
        cause += " IPC_LOCK does not lift it for a user other than root, or in a user namespace."
    text = f"Raise the limit of {runtime}, and restart it if the node is idle. Pods that start later have the new one."
    yield cause, Provision(text, "memlock", consent="memlock_restart_on")
