"""The roles' variables as people type them: put in one form, or refused before any node is touched."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from ...module_utils._configure.containers.settings import size_bytes
from .._common.errors import SettingsError
from .._common.text import safe_repr
from .._config.settings import Settings
from .._config.values import parse_choice, parse_list, parse_text, parse_whole_number, parse_words
from . import opensm
from .device_plugins.options import check_forms
from .fabric_hosts import check_hostname
from .fabric_links import check_addresses
from .job_env import parse_overrides
from .roce_qos import parse_marking


def _names(pattern: str, expected: str, name: str, value: Any) -> list[str]:
    return [parse_text(f"An item of {name}", item, pattern, expected) for item in parse_list(name, value or [])]


def _shm_size(name: str, value: Any) -> str:
    if size_bytes(value) < 1 << 30:
        raise SettingsError(f"{name} must be a size of 1g or more, not {safe_repr(value)}.")
    return str(value).strip().lower()


def _runtimes(name: str, value: Any) -> list[str]:
    return [parse_choice(name, item, ("docker", "podman", "containerd")) for item in parse_list(name, value or [])]


def _requirements(name: str, value: Any) -> list[str]:
    """A comma parts two requirements, unless a version's bound follows it or it is among extras."""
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


_MAPPINGS = ("fabric_links_addresses", "fabric_links_gateways", "fabric_links_partitions", "job_env_overrides")
_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(_MAPPINGS, _mapping),
    "allreduce_runtime_pip_options": parse_words,
    "allreduce_runtime_requirements": _requirements,
    "containers_runtimes": _runtimes,
    "containers_shm_size": _shm_size,
    "job_env_nccl_version": _release,
    "memlock_nofile": partial(parse_whole_number, low=1024, high=1 << 40),
    "memlock_services": partial(_names, r"\w[\w:.@\\-]*", "the name of a service"),
    "rdma_drivers_extra_modules": partial(_names, r"\w[\w-]*", "the name of a kernel module"),
    "rdma_drivers_extra_packages": partial(_names, r"\w[\w.+:=~*-]*", "the name of a package"),
    "roce_qos_cnp_dscp": partial(parse_whole_number, low=0, high=63),
}


def parse(name: str, value: Any) -> Any:
    return _PARSERS[name](name, value)


def check_values(
    host: str,
    given: Mapping[str, Any],
    typed: Mapping[str, Any],
    settings: Settings,
    inventory: Collection[str],
    group: Collection[str],
    deferred: Collection[str],
) -> None:
    """`typed` has every variable of the roles, with defaults and as the argument specs convert them."""
    for name, value in given.items():
        if name in _PARSERS:
            parse(name, value)
        elif name.endswith("_on"):
            parse_list(name, value or [])
        # An argument spec takes these for true, and the filter `bool` does not.
        elif typed[name] is True and str(value).lower() not in ("true", "yes", "on", "1"):
            raise SettingsError(f"{name} must be true or false, not {safe_repr(value)}.")
    parse_overrides(typed["job_env_overrides"])
    if typed["fabric_hosts_set_hostname"] and "fabric_hosts_hostname" not in deferred:
        check_hostname(given.get("fabric_hosts_hostname", host), host, is_given=True)
    if typed["fabric_links_enabled"]:
        check_addresses(
            settings.rails, {key: typed[f"fabric_links_{key}"] for key in ("addresses", "gateways", "partitions")}
        )
    if settings.roce_dscp is not None:
        parse_marking(settings.transport, settings.roce_dscp, typed["roce_qos_cnp_dscp"], typed["roce_qos_pfc"])
    if opensm.chosen_hosts(given.get("opensm_hosts"), inventory, group):
        opensm.configuration(0, typed["opensm_partitions"], typed["opensm_options"])
    if typed["device_plugins_mode"] != "none":
        check_forms({name.removeprefix("device_plugins_"): value for name, value in typed.items()})
