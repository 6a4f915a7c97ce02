"""The `fabric_*` variables that all roles and playbooks share. docs/variables.md is generated from this table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._common.errors import SettingsError


class Variable(NamedTuple):
    """A variable's default and its documentation."""

    default: Any
    meaning: str
    unset: str = ""
    """What applies when the default is empty."""


SETTINGS = {
    "fabric_group": Variable(
        "fabric",
        "The inventory group of the nodes, or a host pattern. Set it with `-e` or for the group `all`. Its nodes count "
        "as the whole cluster, so use `--limit` for a part.",
    ),
    "fabric_networks": Variable([], "One entry for each [rail](#rails).", "discovered"),
    "fabric_topology": Variable(
        None,
        "The [switch and port](topology.md#give-a-plan) that each node's rails are meant to be on: inline, or the "
        "path of a CSV cabling plan or of Slurm's topology.conf.",
    ),
    "fabric_name": Variable(
        "fabric", "Per host. Pairs, comparisons and all-reduce stay within a fabric, and one report covers all."
    ),
    "fabric_transport": Variable(
        "auto",
        "`infiniband`, `roce`, `soft_roce`, `efa` or `tcp`. `auto` detects it from the rails' ports, and never falls "
        "back to `tcp` if a node has an RDMA NIC.",
    ),
    "fabric_job_user": Variable(
        None,
        "The user whose login is tested. Any user other than the connection's needs sudo. A pod's manifest "
        "and image choose its user instead.",
        "the connection's user",
    ),
    "fabric_job_env": Variable({}, "Environment variables that the job sets on top of its login."),
    "fabric_job_python": Variable(
        None,
        "The Python interpreter that has torch or NCCL. If unset, Railyard tries the login's `python3` and `python`, "
        "`/opt/railyard/runtime` and the system Python.",
        "detected",
    ),
    "fabric_job_context": Variable(
        "login", "Where the job runs: `login`, `container`, [`srun`](slurm.md) or [`pod`](kubernetes.md)."
    ),
    "fabric_job_pod": Variable(
        None, "The [manifest or pod template](kubernetes.md#the-probe-pods) of the job, or the path of its file."
    ),
    "fabric_kubeconfig": Variable("", "The kubeconfig file with which pods are reached.", "kubectl's own"),
    "fabric_kube_context": Variable("", "The context in that file.", "kubectl's own"),
    "fabric_kube_namespace": Variable("", "The namespace of the pods.", "the manifest's, or the context's"),
    "fabric_job_container": Variable(
        None,
        "The `runtime`, `image` and `options` of the [job's container](containers.md#validating-inside-the-container), "
        "and whether `srun` starts it.",
    ),
    "fabric_job_srun_options": Variable(
        [], "Extra options for `srun`, such as the partition, account, GPUs and `--container-image`, as text or a list."
    ),
    "fabric_gpus": Variable(
        None,
        "Per host. How many GPUs it should have. With 0, accelerators that cannot be tested do not prevent a pass.",
        "same as its peers",
    ),
    "fabric_load": Variable(
        "idle",
        "Where bandwidth tests, the all-reduce and site checks that are load may run: `none`, `all`, or `idle` nodes, "
        "which run no other Slurm job and no GPU process.",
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
    "fabric_strict": Variable(
        False,
        "Warnings [fail the run](acceptance.md#strict-runs) of `validate.yml` or `replay.yml`, but drain no node.",
    ),
    "fabric_soak": Variable(
        "30m", "How long [`accept.yml`](acceptance.md) keeps all rails loaded: from `10s` to `24h`, with a unit."
    ),
    "fabric_watch": Variable(
        "1m", "How long a job may be quiet before [inspect](inspect.md) calls it stalled: from `5s` to `1h`."
    ),
    "fabric_site_checks": Variable(
        [],
        "Per host. The [site's own commands](site-checks.md), such as NHC or `dcgmi diag`: each is text, or has "
        "`command`, `name`, `timeout` and `load`.",
    ),
    "fabric_skip_checks": Variable([], "[Checks](checks.md) to skip."),
    "fabric_report_dir": Variable(
        "reports", "The directory for the latest run's files, relative to the working directory."
    ),
    "fabric_waivers": Variable(
        [], "[Waivers](nightly.md#waivers) for known faults, each with `code`, `hosts`, `reason` and `expires`."
    ),
    "fabric_expected_nodes": Variable(
        None,
        "How many nodes the group should have. If the inventory has fewer, the report says that it covers "
        "[only part of the cluster](nightly.md#part-of-the-cluster).",
    ),
    "fabric_history_dir": Variable(
        None,
        "The directory that stores the [history](nightly.md#history) and the last runs' reports. "
        "If unset, no history is kept.",
    ),
    "fabric_history_host": Variable(None, "The host that stores the history directory.", "the controller"),
    "fabric_history_runs": Variable(14, "How many runs' reports are kept there."),
    "fabric_history_new_baseline": Variable(
        False, "Use this run's bandwidths as the [baseline](nightly.md#bandwidth)."
    ),
    "fabric_rollout": Variable(
        [],
        "The [batches](provisioning.md#rolling-out) in which provisioning changes nodes, such as `[1, 25%]`.",
        "all at once",
    ),
    "fabric_roce_dscp": Variable(
        None, "The DSCP of RoCE traffic, usually 26. It enables the role `roce_qos`, and sets `NCCL_IB_TC` to match."
    ),
    "fabric_pipelining": Variable(True, "Ansible's pipelining. Turn it off where sudo requires a terminal."),
}

SCHEDULER = {
    "fabric_scheduler": Variable("none", "`slurm` or `kubernetes`, to take unfit nodes out of service."),
    "fabric_scheduler_max_out": Variable(
        "10%", "How much of the cluster may be out of service: a percentage, or a number of nodes."
    ),
    "fabric_scheduler_resume": Variable(
        True, "With `false`, an operator resumes nodes, and the run only lists those that are ready."
    ),
    "fabric_scheduler_host": Variable(
        "",
        "The host that runs `sinfo` and `scontrol`, or `kubectl`. For Slurm, Ansible becomes root there, unless the "
        "host has `ansible_become: false`. On the controller it never does.",
        "the controller",
    ),
    "fabric_scheduler_bin": Variable("", "The directory of those programs.", "on `PATH`"),
    "fabric_scheduler_kubeconfig": Variable(
        "", "The kubeconfig file on that host.", "kubectl's own, or that of the pods"
    ),
    "fabric_scheduler_context": Variable("", "The context in that file.", "kubectl's own, or that of the pods"),
    "fabric_scheduler_node": Variable(
        "", "Per host. The scheduler's name for it. For Kubernetes, `device_plugins_node_name` also works.", "matched"
    ),
}

# These may contain secrets, so they are not part of the settings.
INPUTS = {
    "fabric_launch": Variable(
        None, "The job's command, script or variables, for [`preflight.yml`](preflight-scripts.md)."
    ),
    "fabric_pods": Variable(
        None, "The label selector of the pods that [`inspect.yml`](inspect.md#in-pods) and `explain.yml` look at."
    ),
    "fabric_log": Variable(None, "The log, or directory of logs, that [`explain.yml`](explain.md) reads."),
    "fabric_observations": Variable(None, "The saved run that `replay.yml` diagnoses again."),
}

DEFAULTS: dict[str, Any] = {name: variable.default for name, variable in (SETTINGS | SCHEDULER).items()}


def with_defaults(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables with defaults filled in. Null and an empty string both select the default."""
    if variables.get("fabric_load", "") is None:
        raise SettingsError("fabric_load is null, which is how an INI inventory reads None. Write none, idle or all.")
    for name in DEFAULTS.keys() & variables.keys():
        if variables[name] in ("null", "Null", "NULL", "None") and name not in ("fabric_load", "fabric_scheduler"):
            raise SettingsError(
                f"{name} is the text {variables[name]!r}. For its default, give -e {name}= or no value."
            )
    return DEFAULTS | {name: given for name, given in variables.items() if given not in (None, "")}
