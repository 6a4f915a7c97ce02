"""One host's values of the role's variables, checked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._common.codec import decode
from ....module_utils._observe.device_plugins import NodeFacts
from ..._common.errors import SettingsError
from ..._config.values import parse_list

KINDS = ("rdma", "gpu")
# The API allows 253 characters, which leaves no room for the suffix of a key in the ConfigMap.
DNS_NAME = r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?"

SAME_IN_RUN = ("mode", "dir", "kubectl_host", "kubeconfig", "context", "timeout")
SAME_IN_FABRIC = ("registry", "rdma_image", "gpu_image", "runtime_class")

_PATH = r"[a-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*"
_IMAGE = (
    rf"{_PATH}(:(?!latest$)\w[\w.-]*|(:\w[\w.-]*)?@sha256:[0-9a-f]{{64}})",
    "an image with a digest, or a tag other than latest",
)
_FORMS = {
    "mode": ("render|apply", "none, render or apply"),
    "dir": (r".+", "a path"),
    "registry": (rf"({_PATH}/?)?", "a host and perhaps a path, such as registry.example.com/mirror"),
    "rdma_image": _IMAGE,
    "gpu_image": _IMAGE,
    "runtime_class": (f"({DNS_NAME})?", "the name of a RuntimeClass"),
    "node_name": (f"({DNS_NAME})?", "the name of a Node, in lower-case letters, digits, dots and hyphens"),
    "resource": (
        r"([A-Za-z0-9](\w{0,61}[A-Za-z0-9])?)?",
        "up to 63 letters, digits and inner underscores, without rdma/ (the plugin takes no hyphen or dot)",
    ),
    "timeout": (r"\d{1,5}", "a whole number of seconds"),
}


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


def check_forms(given: Mapping[str, Any]) -> None:
    for name, (pattern, expected) in _FORMS.items():
        if not re.fullmatch(pattern, str(given[name]), re.ASCII):
            raise SettingsError(f"device_plugins_{name} must be {expected}, not {given[name]!r}.")


def parse_options(host: str, given: Mapping[str, Any]) -> Options:
    texts = {
        name: "" if value is None else str(value) for name, value in given.items() if name not in ("offer", "facts")
    }
    try:
        check_forms(texts)
    except SettingsError as error:
        raise SettingsError(f"On {host}: {error}") from None
    offer = tuple(parse_list("device_plugins_offer", given["offer"]))
    if unknown := [kind for kind in offer if kind not in KINDS]:
        raise SettingsError(f"On {host}: device_plugins_offer can have rdma and gpu, not {unknown[0]!r}.")
    values: dict[str, Any] = {**texts, "offer": offer, "timeout": int(texts["timeout"])}
    return Options(**values, facts=decode(NodeFacts, given["facts"]))


def agreed(options: Mapping[str, Options], names: tuple[str, ...], advice: str) -> Options:
    """The first host's options, whose values of `names` all the others have too."""
    first = next(iter(options))
    for name in names:
        for host, own in options.items():
            if getattr(own, name) != getattr(options[first], name):
                raise SettingsError(f"{first} and {host} differ in device_plugins_{name}. {advice}")
    return options[first]
