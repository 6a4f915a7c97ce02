"""Ask the scheduler, plan, make the changes, and say what came of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ...module_utils._common.redaction import redact
from ...module_utils._model.scheduler import SchedulerRequest, SchedulerResponse
from .._common.text import join_names, one_line
from .._config.scheduler import Hooks
from .._report.report import Report
from .._validation.diagnose.diagnosis import Diagnosis
from .names import Identity
from .plan import Change, Plan, plan_changes
from .standing import standings

_TITLES = {"slurm": "Slurm", "kubernetes": "Kubernetes"}
_VERBS = {
    "slurm": {"taken_out": "Drained", "resumed": "Resumed", "updated": "Changed the reason of"},
    "kubernetes": {"taken_out": "Cordoned", "resumed": "Uncordoned", "updated": "Changed the reason of"},
}


@dataclass(frozen=True)
class Outcome:
    made: tuple[Change, ...] = ()
    """In check mode, those that would be made."""
    left_in: tuple[str, ...] = ()
    text: str = ""
    error: str = ""

    def hosts(self, kind: str) -> list[str]:
        return [change.host for change in self.made if change.kind == kind]


def _lines(hooks: Hooks, plan: Plan, made: list[Change]) -> Iterator[str]:
    for change in made:
        verb, name = _VERBS[hooks.access.scheduler][change.kind], change.member.name
        who = name if name == change.host else f"{name} ({change.host})"
        yield f"{verb} {who}: {change.reason.partition(' ')[2].rpartition(' [')[0] or 'it is proved fit.'}"
    for title, whys in (("Left in service", plan.left_in), ("Left out of service", plan.left_out)):
        hosts = defaultdict(list)
        for host, why in whys.items():
            hosts[why].append(host)
        yield from (f"{title}: {join_names(names)}: {why}." for why, names in hosts.items())
    yield f"Out of service: {plan.out_after(made)} of {plan.size} nodes, where {plan.allowed} may be."


def _error(hooks: Hooks, what: str, answer: SchedulerResponse) -> str:
    said = one_line(" ".join(redact(answer.error).split()))
    return (
        f"{what} on {hooks.host or 'the controller'}: {said[-500:].rstrip('.')}. "
        "The way to the scheduler is set by fabric_scheduler_host and fabric_scheduler_bin, and for Kubernetes by "
        "fabric_scheduler_kubeconfig and fabric_scheduler_context."
    )


def run_hooks(
    hooks: Hooks,
    diagnosis: Diagnosis,
    report: Report,
    identities: Mapping[str, Identity],
    ask: Callable[[SchedulerRequest], SchedulerResponse],
    check_mode: bool,
) -> Outcome:
    title, answer = _TITLES[hooks.access.scheduler], ask(SchedulerRequest(hooks.access))
    if answer.error:
        return Outcome(error=_error(hooks, f"The nodes of {title} cannot be listed", answer))
    plan = plan_changes(hooks, standings(diagnosis, report), identities, answer.members, report.get("nodes_missing", 0))
    made, error = plan.changes, ""
    if made and not check_mode:
        answer = ask(SchedulerRequest(hooks.access, tuple(change.move for change in made)))
        made, unmade = made[: answer.done], made[answer.done :]
        if answer.error:
            error = _error(
                hooks, f"{join_names([change.member.name for change in unmade])} could not be changed", answer
            )
        plan.left_in |= {change.host: "the change failed" for change in unmade if change.kind == "taken_out"}
    text = "".join(f"  {one_line(line)}\n" for line in _lines(hooks, plan, made))
    heading = f"{title}, as it would be without check mode" if check_mode else title
    return Outcome(tuple(made), tuple(plan.left_in), f"\n{heading}\n\n{text}", error)
