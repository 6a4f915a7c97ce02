"""Parse the roles' variables, in every form that users may write them. All roles share one table of parsers."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from ...module_utils._configure.containers.settings import RUNTIMES, size_bytes
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.scheduler import COUNT_OR_PERCENTAGE
from .._config.settings import Settings
from .._config.transports import TRANSPORTS
from .._config.values import parse_arguments, parse_choice, parse_list, parse_text, parse_whole_number
from . import opensm
from .fabric_hosts import check_hostname
from .fabric_links import check_addresses
from .job_env import parse_overrides
from .roce_qos import parse_marking

PLUGIN_KINDS = ("rdma", "gpu")
# The API allows 253 characters, which leaves no room for the suffix of a key in the ConfigMap.
DNS_NAME = r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?"

_IMAGE_PATH = r"[a-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*"
_IMAGE = (
    rf"{_IMAGE_PATH}(:(?!latest$)\w[\w.-]*|(:\w[\w.-]*)?@sha256:[0-9a-f]{{64}})",
    "an image with a digest, or a tag other than latest",
)
_DEVICE_PLUGIN_PATTERNS = {
    "mode": ("render|apply", "none, render or apply"),
    "dir": (r".+", "a path"),
    "registry": (rf"({_IMAGE_PATH}/?)?", "a host and perhaps a path, such as registry.example.com/mirror"),
    "rdma_image": _IMAGE,
    "gpu_image": _IMAGE,
    "test_image": (r"(\w\S*)?", "the name of an image"),
    "runtime_class": (f"({DNS_NAME})?", "the name of a RuntimeClass"),
    "selinux_type": (r"(\w+)?", "an SELinux type such as container_device_plugin_t"),
    "node_name": (f"({DNS_NAME})?", "the name of a Node, in lower-case letters, digits, dots and hyphens"),
    "resource": (
        r"([A-Za-z0-9](\w{0,61}[A-Za-z0-9])?)?",
        "up to 63 letters, digits and inner underscores, without rdma/ (the plugin takes no hyphen or dot)",
    ),
    **dict.fromkeys(("kubectl_host", "kubeconfig", "context"), ("(?s).*", "text")),
    "timeout": (r"\d{1,5}", "a whole number of seconds"),
}


def _names(pattern: str, expected: str, name: str, value: Any) -> list[str]:
    return [parse_text(f"An item of {name}", item, pattern, expected) for item in parse_list(name, value or [])]


def _shm_size(name: str, value: Any) -> str:
    if size_bytes(value) < 1 << 30:
        raise SettingsError(f"{name} must be a size of 1g or more, not {safe_repr(value)}.")
    return str(value).strip().lower()


def _runtimes(name: str, value: Any) -> list[str]:
    return [parse_choice(name, item, RUNTIMES) for item in parse_list(name, value or [])]


def _requirements(name: str, value: Any) -> list[str]:
    """Parse pip requirements. A comma separates two, unless it precedes a version bound or is among extras."""
    items = re.split(r",(?!\s*[<>=!~]|[^\[]*\])", value) if isinstance(value, str) else parse_list(name, value)
    if not items:
        raise SettingsError(f"{name} is empty, and must name torch or NCCL's wheel.")
    return [parse_text(f"An item of {name}", item, r"[^-\s].*", "a requirement such as torch") for item in items]


def _mapping(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingsError(f"{name} must be a mapping. With -e, write: -e '{{{name}: {{KEY: VALUE}}}}'")
    return value


def _release(name: str, value: Any) -> str:
    return parse_text(name, str(value or ""), r"(\d+\.\d+\.\d+([-+].*)?)?", "a release such as 2.21.5")


def _matching_text(pattern: str, expected: str, name: str, value: Any) -> str:
    if not re.fullmatch(pattern, text := "" if value is None else str(value), re.ASCII):
        raise SettingsError(f"{name} must be {expected}, not {text!r}.")
    return text


def _plugin_kinds(name: str, value: Any) -> tuple[str, ...]:
    kinds = tuple(parse_list(name, value))
    if unknown := [kind for kind in kinds if kind not in PLUGIN_KINDS]:
        raise SettingsError(f"{name} can have rdma and gpu, not {unknown[0]!r}.")
    return kinds


_MAPPINGS = ("fabric_links_addresses", "fabric_links_gateways", "fabric_links_partitions", "job_env_overrides")
_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(_MAPPINGS, _mapping),
    "allreduce_runtime_pip_options": parse_arguments,
    "allreduce_runtime_requirements": _requirements,
    "containers_runtimes": _runtimes,
    "containers_shm_size": _shm_size,
    **{f"device_plugins_{key}": partial(_matching_text, *form) for key, form in _DEVICE_PLUGIN_PATTERNS.items()},
    "device_plugins_offer": _plugin_kinds,
    "health_check_max_out": partial(_matching_text, COUNT_OR_PERCENTAGE, "a number of nodes, or a percentage"),
    "health_check_slurm_bin": partial(_matching_text, r"(/.*)?", "an absolute path"),
    "job_env_nccl_version": _release,
    "memlock_nofile": partial(parse_whole_number, low=1024, high=1 << 40),
    "memlock_services": partial(_names, r"\w[\w:.@\\-]*", "the name of a service"),
    "rdma_drivers_extra_modules": partial(_names, r"\w[\w-]*", "the name of a kernel module"),
    "rdma_drivers_extra_packages": partial(_names, r"\w[\w.+:=~*-]*", "the name of a package"),
    "rdma_drivers_removable_packages": partial(_names, r"[\w*][\w.+:*-]*", "the name of a package"),
    "roce_qos_cnp_dscp": partial(parse_whole_number, low=0, high=63),
}


def parse_variable(name: str, value: Any) -> Any:
    """Return a role variable's value in its canonical form. Raise SettingsError if it is invalid."""
    if name.endswith("_on"):
        return [str(host) for host in parse_list(name, value or [])]
    return _PARSERS[name](name, value) if name in _PARSERS else value


def parse_role_options(role: str, host: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Parse a task's options, each as the role's variable of that name: `shm_size` as `containers_shm_size`.

    A list of consenting hosts, such as `restart_on`, becomes this host's consent, `may_restart`. An option that needs
    no parser is returned unchanged.
    """
    parsed: dict[str, Any] = {}
    for key, value in options.items():
        result = parse_variable(f"{role}_{key}", value)
        parsed |= {f"may_{key.removesuffix('_on')}": host in result} if key.endswith("_on") else {key: result}
    return parsed


def check_values(
    host: str,
    given: Mapping[str, Any],
    typed: Mapping[str, Any],
    settings: Settings,
    inventory: Collection[str],
    group: Collection[str],
    deferred: Collection[str],
) -> None:
    """Check a host's variables, each by itself and in combination.

    `typed` has every variable of the roles, with its default and as the argument spec converts it. `deferred` names
    those whose value depends on a later task.
    """
    for name, value in given.items():
        if typed["device_plugins_mode"] != "none" or not name.startswith("device_plugins_"):
            parse_variable(name, value)
        # An argument spec reads `y` and `t` as true, but the filter `bool` does not.
        if typed[name] is True and str(value).lower() not in ("true", "yes", "on", "1"):
            raise SettingsError(f"{name} must be true or false, not {safe_repr(value)}.")
    parse_overrides(typed["job_env_overrides"])
    if typed["fabric_hosts_set_hostname"] and "fabric_hosts_hostname" not in deferred:
        check_hostname(given.get("fabric_hosts_hostname", host), host, is_given=True)
    if typed["fabric_links_enabled"]:
        options = {key: typed[f"fabric_links_{key}"] for key in ("addresses", "gateways", "partitions")}
        check_addresses(settings.rails, options)
    if settings.roce_dscp is not None:
        transport = TRANSPORTS.get(settings.transport)
        parse_marking(transport, settings.roce_dscp, typed["roce_qos_cnp_dscp"], typed["roce_qos_pfc"])
    if opensm.chosen_hosts(given.get("opensm_hosts"), inventory, group):
        opensm.configuration(0, typed["opensm_partitions"], typed["opensm_options"])
