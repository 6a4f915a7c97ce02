"""The checks names and environment, and what they share with the check node: all judge each node's snapshot."""

from __future__ import annotations

from ..._cluster.topology import Node
from ..._common.text import join_names, unique
from ..check import Check, FabricRun
from ..diagnose import containers, efa_software, gids, hca, interfaces, names, pod_names, variables
from ..diagnose.diagnosis import Layer
from ..plan import paths
from ..tally import CheckOutcome, Tally, blocked_by


def always_eligible(_run: FabricRun, _node: Node, _part: str) -> None:
    return None


def _unless_isolated(_run: FabricRun, node: Node, _part: str) -> CheckOutcome | None:
    return blocked_by(containers.CONTAINER_NETWORK.code) if node.isolated else None


def count(tally: Tally, run: FabricRun) -> None:
    """Count each node that takes part as tested."""
    outcomes = run.skip_reasons(tally.name) | run.lost(tally.name)
    proved = {name for name, outcome in outcomes.items() if not outcome}
    tally.possible += len(outcomes)
    tally.tested += len(proved)
    tally.add(outcomes, proved)


def _is_in_effect(node: Node, setting: str) -> bool:
    """Return whether the probe has a variable as the command sets it. Where a value is not known, any given will do."""
    name, _equals, value = setting.partition("=")
    seen = node.nccl.settings[name].value if name in node.nccl.settings else node.job.environment.get(name)
    return seen == value if value and seen is not None else name in node.settings.job_env_names


def _has_jobs_variables(_run: FabricRun, node: Node, _part: str) -> CheckOutcome | None:
    by_command = node.record.pod.set_by_command if node.record.pod else ()
    if not (names := [setting for setting in by_command if not _is_in_effect(node, setting)]):
        return None
    reason = f"the job's command sets {join_names(names)}; give the same in fabric_job_env, or move it to `env`"
    return CheckOutcome("not_run", reason)


def _count_with_gaps(tally: Tally, run: FabricRun) -> None:
    count(tally, run)
    pods = (node.record.pod for node in run.fabric.nodes.values() if node.record.pod)
    if parts := unique(part for pod in pods for part in pod.left_out):
        tally.notes.append(f"not tested: {join_names(parts)}")


# The path rounds also look up the peers' names, and try the addresses that NCCL and Gloo would advertise.
NAMES = Check(
    "names",
    eligibility=_unless_isolated,
    rounds=paths.ROUNDS,
    rules=(names.rules, pod_names.rules),
    coverage=count,
    layer=Layer.NODE,
)

ENVIRONMENT = Check(
    "environment",
    eligibility=_has_jobs_variables,
    rounds=paths.ROUNDS,
    rules=(interfaces.rules, hca.rules, gids.rules, variables.rules, efa_software.rules, containers.profile_rules),
    coverage=_count_with_gaps,
    layer=Layer.SETTINGS,
)
