"""The `fabric_*` variables that all roles and playbooks share. docs/variables.md is made from this table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._common.errors import SettingsError


class Variable(NamedTuple):
    default: Any
    meaning: str
    unset: str = ""
    """What holds where the default is empty."""


SETTINGS = {
    "fabric_group": Variable("fabric", "The group of nodes. Set it with `-e` or for the group `all`."),
    "fabric_networks": Variable([], "One entry for each [rail](#rails).", "discovered"),
    "fabric_name": Variable(
        "fabric", "Per host. Pairs, comparisons and all-reduce stay within a fabric, and one report covers all."
    ),
    "fabric_transport": Variable(
        "auto",
        "`infiniband`, `roce`, `soft_roce` or `tcp`. `auto` follows the rails' ports, and never settles for `tcp` "
        "where a node has an RDMA adapter.",
    ),
    "fabric_job_user": Variable(
        None, "Whose login is tested. Any other user than the connection's needs sudo.", "the connection's user"
    ),
    "fabric_job_env": Variable({}, "Variables that the job sets on top of its login."),
    "fabric_job_python": Variable(
        None,
        "The Python with torch or NCCL. Otherwise the login's `python3` and `python`, `/opt/railyard/runtime` and the "
        "system's are tried.",
        "found",
    ),
    "fabric_job_context": Variable("login", "Where the job runs: `login`, `container` or [`srun`](slurm.md)."),
    "fabric_job_container": Variable(
        None,
        "The `runtime`, `image` and `options` of the [job's container](containers.md#validating-inside-the-container).",
    ),
    "fabric_job_srun_options": Variable(
        [], "More options for `srun`, such as the partition, account and GPUs, as text or a list."
    ),
    "fabric_gpus": Variable(None, "Per host. How many GPUs it should have.", "as the peers have"),
    "fabric_load": Variable(
        "idle",
        "Where bandwidth tests and the all-reduce may run: `none`, `all`, or `idle` nodes, which have no one else's "
        "Slurm job and no GPU process.",
    ),
    "fabric_min_busbw_gbytes_s": Variable(
        None,
        "The bus bandwidth in GB/s that the [all-reduce](checks.md#the-all-reduce) must reach: NCCL's, or Gloo's "
        "in a fabric without GPUs.",
        "from the measured rails",
    ),
    "fabric_nccl_tests": Variable(
        None,
        "The `launcher`, `binary` and `options` with which to run [nccl-tests](checks.md#with-nccl-tests) in place "
        "of Railyard's own ranks. It needs the `login` context.",
    ),
    "fabric_depth": Variable("quick", "`quick` tests each node against up to six others, and `full` tests every pair."),
    "fabric_skip_checks": Variable([], "[Checks](checks.md) to leave out."),
    "fabric_report_dir": Variable("reports", "Where the latest run's files go, from the working directory."),
    "fabric_waivers": Variable(
        [], "[Waivers](nightly.md#waivers) for known faults, each with `code`, `hosts`, `reason` and `expires`."
    ),
    "fabric_expected_nodes": Variable(
        None,
        "How many nodes the group should have. A run whose inventory has fewer says that it "
        "[saw only a part](nightly.md#part-of-the-cluster).",
    ),
    "fabric_history_dir": Variable(
        None,
        "The directory that keeps the [history](nightly.md#history) and the last runs' reports. "
        "Without it nothing is kept.",
    ),
    "fabric_history_host": Variable(None, "The host that has that directory.", "the controller"),
    "fabric_history_runs": Variable(14, "How many runs' reports are kept there."),
    "fabric_history_new_baseline": Variable(
        False, "Take this run's bandwidths as the [baseline](nightly.md#bandwidth)."
    ),
    "fabric_rollout": Variable(
        [],
        "The [batches](provisioning.md#rolling-out) in which provisioning changes nodes, such as `[1, 25%]`.",
        "all at once",
    ),
    "fabric_roce_dscp": Variable(
        None,
        "The code point of RoCE traffic, usually 26. It switches on the role `roce_qos`, and sets `NCCL_IB_TC` "
        "to match.",
    ),
    "fabric_pipelining": Variable(True, "Ansible's pipelining. Turn it off where sudo requires a terminal."),
}

SCHEDULER = {
    "fabric_scheduler": Variable("none", "`slurm` or `kubernetes`, to take unfit nodes out of service."),
    "fabric_scheduler_max_out": Variable(
        "10%", "How much of the cluster may be out of service: a share, or a number of nodes."
    ),
    "fabric_scheduler_resume": Variable(
        True, "With `false`, people put nodes back, and the run names those that are ready."
    ),
    "fabric_scheduler_host": Variable(
        "",
        "The host that runs `sinfo` and `scontrol`, or `kubectl`. For Slurm, Ansible becomes root there, unless the "
        "host has `ansible_become: false`. On the controller it never does.",
        "the controller",
    ),
    "fabric_scheduler_bin": Variable("", "The directory of those programs.", "on `PATH`"),
    "fabric_scheduler_kubeconfig": Variable("", "The kubeconfig file on that host.", "kubectl's own"),
    "fabric_scheduler_context": Variable("", "The context in that file.", "kubectl's own"),
    "fabric_scheduler_node": Variable(
        "", "Per host. The scheduler's name for it. For Kubernetes, `device_plugins_node_name` serves too.", "matched"
    ),
}

# These may hold secrets, and are no part of the settings.
INPUTS = {
    "fabric_launch": Variable(
        None, "The job's command, script or variables, for [`preflight.yml`](jobs.md#check-its-launch)."
    ),
    "fabric_log": Variable(None, "The log, or directory of logs, that [`explain.yml`](jobs.md#explain-its-log) reads."),
    "fabric_observations": Variable(None, "The saved run that `replay.yml` diagnoses again."),
}

DEFAULTS: dict[str, Any] = {name: variable.default for name, variable in (SETTINGS | SCHEDULER).items()}


def with_defaults(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Null and empty text stand for the default."""
    if variables.get("fabric_load", "") is None:
        raise SettingsError("fabric_load is null, as an INI inventory makes it of None. Write none, idle or all.")
    for name in DEFAULTS.keys() & variables.keys():
        if variables[name] in ("null", "Null", "NULL", "None") and name not in ("fabric_load", "fabric_scheduler"):
            raise SettingsError(
                f"{name} is the text {variables[name]!r}. For its default, give -e {name}= or no value."
            )
    return DEFAULTS | {name: given for name, given in variables.items() if given not in (None, "")}
