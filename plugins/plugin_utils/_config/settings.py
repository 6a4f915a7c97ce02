"""Validate and normalize one host's `fabric_*` variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, get_args

from ...module_utils._model.site_checks import SiteCheck
from .._common.errors import SettingsError
from .cabling_plan import PlannedCable, cables_of, parse_cabling_plan, read_cabling_plan
from .container import ContainerConfig, parse_container, parse_pyxis, starts_in_step
from .history import parse_history_config
from .nccl_tests import NcclTests, parse_nccl_tests
from .pod import PodConfig, parse_pod
from .rails import Rail, parse_rails
from .scheduler import parse_scheduler_config
from .site_checks import parse_site_checks
from .srun import SrunConfig, parse_srun
from .transports import TransportName
from .values import (
    normalize_choice,
    parse_boolean,
    parse_choice,
    parse_duration,
    parse_environment,
    parse_list,
    parse_number,
    parse_path,
    parse_text,
    parse_text_list,
    parse_whole_number,
)
from .variables import with_defaults
from .waivers import Waiver, parse_waivers

T = TypeVar("T")
TransportSetting = Literal["auto", TransportName]
Load = Literal["none", "idle", "all"]
Depth = Literal["quick", "full"]

REVISION = 3
"""Goes up when a release adds a check, so that the replay of an older run does not miss that check's results."""

_NAMES_OF_HOST = ("inventory_hostname", "fabric_scheduler_node", "ansible_host")
ACCEPTANCE: dict[str, Any] = {"acceptance": True, "depth": "full", "strict": True}
"""The settings that playbooks/accept.yml has, whatever the variables say."""

_RANGES_S = {"bandwidth_duration": (0.1, 600)}
_USER = r"\w[\w.@$\\-]*"
_BATCH = r"[1-9][0-9]{0,6}|(100|[1-9][0-9]?)%"


@dataclass(frozen=True)
class Timeouts:
    path_s: float = 5
    startup_s: float = 180
    allreduce_s: float = 60
    lease_s: float = 300
    bandwidth_s: float = 2


@dataclass(frozen=True)
class Settings:
    """One host's settings. They are saved, so they omit what may be secret: the job's variables and site commands."""

    rails: tuple[Rail, ...] = ()
    fabric: str = "fabric"
    transport: TransportSetting = "auto"
    job_user: str | None = None
    job_env_names: tuple[str, ...] = ()
    job_python: str | None = None
    gpus: int | None = None
    load: Load = "idle"
    depth: Depth = "quick"
    skip_checks: tuple[str, ...] = ()
    timeouts: Timeouts = Timeouts()
    connection_address: str | None = None
    roce_dscp: int | None = None
    min_busbw_gbytes_s: float | None = None
    nccl_tests: NcclTests | None = None
    container: ContainerConfig | None = None
    srun: SrunConfig | None = None
    pod: PodConfig | None = None
    expected_nodes: int | None = None
    waivers: tuple[Waiver, ...] = ()
    cabling_plan: tuple[PlannedCable, ...] | None = None
    """This host's part of `fabric_topology`, or None if that is not set."""
    acceptance: bool = False
    strict: bool = False
    soak_s: float = 0
    site_checks: tuple[SiteCheck, ...] = ()
    watch_s: float = 60
    revision: int = 1
    """The `REVISION` of the release that made the run."""

    @property
    def traffic_class(self) -> int | None:
        """The IP traffic class byte: the DSCP, with the ECN-capable bit set."""
        return None if self.roce_dscp is None else self.roce_dscp << 2 | 2


def parse_timeouts(values: Mapping[str, Any]) -> Timeouts:
    """Return the timeouts among a task's arguments, with defaults for the rest."""
    fields = {
        "path_timeout": "path_s",
        "startup_timeout": "startup_s",
        "allreduce_timeout": "allreduce_s",
        "lease": "lease_s",
        "bandwidth_duration": "bandwidth_s",
    }
    given = {name: value for name, value in values.items() if name in fields and value is not None}
    return Timeouts(
        **{fields[name]: parse_number(name, value, *_RANGES_S.get(name, (1, 86_400))) for name, value in given.items()}
    )


def timeouts_of(variables: Mapping[str, Any]) -> Timeouts:
    """Return the timeouts that the `validate_*` variables set."""
    return parse_timeouts({name.removeprefix("validate_"): value for name, value in variables.items()})


def _parse_context(context: str, value: Mapping[str, Any]) -> tuple[ContainerConfig | None, SrunConfig | None]:
    """Return the job's container and its Slurm step. A job may have both."""
    options = value["fabric_job_srun_options"]
    if context != "container":
        return (parse_pyxis(options), parse_srun(options)) if context == "srun" else (None, None)
    container = parse_container(value)
    return container, parse_srun(options) if starts_in_step(value["fabric_job_container"]) else None


def parse_settings(variables: Mapping[str, Any], timeouts: Timeouts = Timeouts()) -> Settings:
    """Return one host's settings. Variables that are not part of them, such as the scheduler's, are validated too."""
    value = with_defaults(variables)

    def optional(parse: Callable[..., T], name: str, *constraints: str | float) -> T | None:
        return None if value[name] is None else parse(name, value[name], *constraints)

    context = parse_choice("fabric_job_context", value["fabric_job_context"], ("login", "container", "srun", "pod"))
    container, srun = _parse_context(context, value)
    parse_scheduler_config(variables)
    parse_path("fabric_report_dir", value["fabric_report_dir"])
    parse_boolean("fabric_pipelining", value["fabric_pipelining"])
    parse_history_config(variables)
    parse_text_list("fabric_rollout", value["fabric_rollout"], _BATCH, "a number of nodes, or a percentage such as 25%")
    tests = value["fabric_nccl_tests"]
    return Settings(
        rails=parse_rails(value["fabric_networks"]),
        fabric=parse_text("fabric_name", value["fabric_name"], r"[\w.-]+", "one word"),
        transport=parse_choice("fabric_transport", value["fabric_transport"], get_args(TransportSetting)),
        # A pod's manifest and image say who runs it.
        job_user=None if context == "pod" else optional(parse_text, "fabric_job_user", _USER, "a user name"),
        job_env_names=tuple(parse_environment("fabric_job_env", value["fabric_job_env"])),
        job_python=optional(parse_text, "fabric_job_python", r".+", "the path of a Python interpreter"),
        gpus=optional(parse_whole_number, "fabric_gpus", 0, 1024),
        load=parse_choice("fabric_load", value["fabric_load"], get_args(Load)),
        depth=parse_choice("fabric_depth", value["fabric_depth"], get_args(Depth)),
        skip_checks=tuple(map(normalize_choice, parse_list("fabric_skip_checks", value["fabric_skip_checks"]))),
        timeouts=timeouts,
        container=container,
        srun=srun,
        pod=parse_pod(value) if context == "pod" else None,
        roce_dscp=optional(parse_whole_number, "fabric_roce_dscp", 0, 63),
        min_busbw_gbytes_s=optional(parse_number, "fabric_min_busbw_gbytes_s", 0.001, 100_000),
        nccl_tests=None if tests is None else parse_nccl_tests(tests, context),
        expected_nodes=optional(parse_whole_number, "fabric_expected_nodes", 0, 1_000_000),
        waivers=parse_waivers(value["fabric_waivers"]),
        cabling_plan=parse_cabling_plan(value["fabric_topology"], map(value.get, _NAMES_OF_HOST)),
        strict=parse_boolean("fabric_strict", value["fabric_strict"]),
        soak_s=parse_duration("fabric_soak", value["fabric_soak"], 10, 86_400),
        watch_s=parse_duration("fabric_watch", value["fabric_watch"], 5, 3600),
        site_checks=tuple(parse_site_checks(value["fabric_site_checks"])),
        revision=REVISION,
        connection_address=str(value["ansible_host"]) if "ansible_host" in value else None,
    )


def parse_shared_settings(
    variables: Mapping[str, Any], hosts: Iterable[str], timeouts: Timeouts
) -> dict[str, Settings]:
    """Return the settings of hosts that all have these variables. The cabling plan is read once for all."""
    shared, value = parse_settings({**variables, "fabric_topology": None}, timeouts), with_defaults(variables)
    plan, aliases = read_cabling_plan(value["fabric_topology"]), [value.get(name) for name in _NAMES_OF_HOST[1:]]
    return {host: replace(shared, cabling_plan=cables_of(plan, [host, *aliases])) for host in hosts}


def check_agreement(settings: Mapping[str, Settings]) -> None:
    """Raise SettingsError if two hosts of one fabric disagree on a fabric-wide setting."""
    first: dict[str, str] = {}
    if len({own.soak_s for own in settings.values()}) > 1:
        raise SettingsError("The hosts differ in fabric_soak. All are loaded together, so set it for the whole group.")
    if len({own.pod for own in settings.values()}) > 1:
        raise SettingsError("The hosts differ in their pods' manifest or cluster. Validate each in a run of its own.")
    for host, own in settings.items():
        first_host = first.setdefault(own.fabric, host)
        other = settings[first_host]
        if own.transport != other.transport:
            difference = f"fabric_transport ({other.transport} and {own.transport})"
        elif own.roce_dscp != other.roce_dscp:
            difference = f"fabric_roce_dscp ({other.roce_dscp} and {own.roce_dscp})"
        elif (own.nccl_tests, own.min_busbw_gbytes_s) != (other.nccl_tests, other.min_busbw_gbytes_s):
            difference = "fabric_nccl_tests or fabric_min_busbw_gbytes_s"
        elif [rail.name for rail in own.rails] != [rail.name for rail in other.rails]:
            difference = "the rails in fabric_networks"
        else:
            continue
        raise SettingsError(
            f"{first_host} and {host} are in one fabric but differ in {difference}. "
            "Make them agree, or give each fabric its own fabric_name."
        )
