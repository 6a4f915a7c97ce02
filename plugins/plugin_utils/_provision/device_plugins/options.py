"""One host's parsed values of the role's variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._common.codec import decode
from ....module_utils._observe.device_plugins import NodeFacts
from ..._common.errors import SettingsError, on_host
from ..variables import parse_role_options

SAME_IN_RUN = ("mode", "dir", "kubectl_host", "kubeconfig", "context", "timeout", "test_image")
SAME_IN_FABRIC = ("registry", "rdma_image", "gpu_image", "runtime_class", "selinux_type")


@dataclass(frozen=True)
class Options:
    mode: str
    offer: tuple[str, ...]
    dir: str
    kubectl_host: str
    kubeconfig: str
    context: str
    timeout: int
    registry: str
    rdma_image: str
    gpu_image: str
    runtime_class: str
    selinux_type: str
    test_image: str
    node_name: str
    resource: str
    facts: NodeFacts

    def image(self, kind: str) -> str:
        image = self.rdma_image if kind == "rdma" else self.gpu_image
        if not self.registry:
            return image
        first, slash, rest = image.partition("/")
        names_registry = slash and (first == "localhost" or re.search("[.:]", first))
        return f"{self.registry.rstrip('/')}/{rest if names_registry else image}"


def parse_options(host: str, given: Mapping[str, Any]) -> Options:
    """Parse one host's options. This runs once for all hosts, so that one bad value stops the whole deployment."""
    with on_host(host):
        values = parse_role_options("device_plugins", host, given)
    values.update(timeout=int(values["timeout"]), facts=decode(NodeFacts, values["facts"]))
    return Options(**values)


def agreed(options: Mapping[str, Options], names: tuple[str, ...], advice: str) -> Options:
    """Return the first host's options. Fail if another host differs in one of `names`."""
    first = next(iter(options))
    for name in names:
        for host, own in options.items():
            if getattr(own, name) != getattr(options[first], name):
                raise SettingsError(f"{first} and {host} differ in device_plugins_{name}. {advice}")
    return options[first]
