"""The program that slurmd runs as its HealthCheckProgram, and with the argument `prolog` as its Prolog.

slurmd ignores the exit status of a health check, so this drains the node itself. A Prolog that fails drains the node
too, so it fails only where the health check would drain.
"""

from __future__ import annotations

import os
import sys
import time

from ..._common.commands import read_value, restrict_path_to_root_owned
from ..._delegate.scheduler.slurm import list_nodes, set_state
from ..._health.compare import Comparison, compare
from ..._model.drain_reason import PATTERN, format_reason
from ..._model.reference import NodeReference
from ..._model.scheduler import MARK, Access, SchedulerError, SchedulerNode, StateChange
from ..boot_settings import read_settings, settings_path
from ..change import Machine, ProvisionError
from .settings import ROLE, HealthCheckSettings

PASS, FAIL, NO_REFERENCE, INCOMPLETE = 0, 1, 2, 3

_OWN_SUMMARY = "Health check: "
_BOOTING_S = 600
# slurmd registers only after its first health check, which it kills after 60 s.
_PATIENCE_AT_BOOT_S, _PATIENCE_S = 30, 1
# A node is in these states, with no reason, until its slurmd has registered.
_STARTING = {"unknown", "not_responding"}
# slurmctld gives this reason to a node whose reboot outlasts SlurmdTimeout, and may resume it when it registers.
_TIMED_OUT = "Not responding"


def _say(text: str) -> None:
    print(f"railyard: {text}", flush=True)


def _is_booting() -> bool:
    return float(read_value("/proc/uptime").partition(" ")[0] or "inf") < _BOOTING_S


def _settled(reference: NodeReference, patience_s: float) -> Comparison:
    """Compare until the node passes or the time is up, so that a link that is still training drains nothing."""
    if not reference.is_of(hostname := os.uname().nodename):
        return Comparison(unread=(f"{settings_path(ROLE)} is that of {reference.hostname}, and this is {hostname}",))
    deadline = time.monotonic() + patience_s
    while not (comparison := compare(reference)).passed and time.monotonic() < deadline:
        time.sleep(_PATIENCE_S)
    return comparison


def _reason(comparison: Comparison) -> str:
    codes = dict.fromkeys(loss.code for loss in comparison.errors) or {"incomplete": None}
    summary = comparison.errors[0].summary if comparison.errors else comparison.unread[0]
    # Without any GPU, a node would pass the check `node` with a warning.
    return format_reason(codes, _OWN_SUMMARY + summary, ["node", "gpu"] if "gpu-missing" in codes else ["node"])


def _has_own_reason(node: SchedulerNode) -> bool:
    """Return whether this program drained the node, and neither a person nor a validation."""
    reason = PATTERN.fullmatch(node.reason)
    return bool(reason and reason[2].startswith(_OWN_SUMMARY))


class Drainer:
    """Drains and resumes one node."""

    def __init__(self, name: str, settings: HealthCheckSettings) -> None:
        self._name, self._settings, self._access = name, settings, Access("slurm", settings.slurm_bin)

    def _node(self) -> SchedulerNode:
        for node in list_nodes(self._access, f"--nodes={self._name}"):
            if node.name == self._name:
                return node
        raise SchedulerError(f"sinfo lists no node {self._name}")

    def _drained_by_railyard(self) -> int:
        return sum(node.out and node.reason.startswith(MARK) for node in list_nodes(self._access))

    def resume(self) -> None:
        if self._settings.resume and (node := self._node()).ours and _has_own_reason(node):
            set_state(self._access, StateChange(self._name))

    def drain(self, reason: str) -> bool:
        """Drain the node unless it is out for another reason. Return False if the limit keeps it in service."""
        node, limit = self._node(), self._settings.max_out
        if _has_own_reason(node):
            if node.reason != reason:
                set_state(self._access, StateChange(self._name, reason))
            return True
        is_starting = _STARTING.issuperset(node.reason.split("+")) or (node.reason == _TIMED_OUT and _is_booting())
        if node.out and not is_starting:
            return True
        if self._drained_by_railyard() >= limit:
            return False
        set_state(self._access, StateChange(self._name, reason))
        # After a change to the whole fabric, all nodes get here at once. Each that counts too many steps back.
        if self._drained_by_railyard() > limit and _has_own_reason(self._node()):
            set_state(self._access, StateChange(self._name))
            return False
        return True


def act(comparison: Comparison, settings: HealthCheckSettings, name: str | None, is_prolog: bool) -> int:
    """Print the comparison, tell Slurm, and return the exit status. Without a `name` in Slurm, it only prints."""
    for loss in comparison.losses:
        _say(f"{loss.code}: {loss.summary}")
    for text in comparison.unread:
        _say(f"incomplete: {text}")
    try:
        if name and comparison.passed and not is_prolog:
            Drainer(name, settings).resume()
        elif name and not comparison.passed and not Drainer(name, settings).drain(_reason(comparison)):
            _say(f"{name} stays in service, since health_check_max_out ({settings.max_out}) has been reached.")
            if is_prolog:
                return PASS
    except SchedulerError as error:
        _say(f"Slurm could not be told: {error}")
        return FAIL if comparison.errors else INCOMPLETE
    return FAIL if comparison.errors else INCOMPLETE if comparison.unread else PASS


def main(is_prolog: bool) -> int:
    restrict_path_to_root_owned()
    name = os.environ.get("SLURMD_NODENAME")
    try:
        settings = read_settings(Machine(), ROLE, HealthCheckSettings)
    except ProvisionError as error:
        return act(Comparison(unread=(str(error),)), HealthCheckSettings(None, 1, True, ""), name, is_prolog)
    if not settings or not settings.reference:
        _say("This node has no reference, so it was not checked. Validate it, and run the role health_check again.")
        return PASS if is_prolog else NO_REFERENCE
    is_booting = name and not is_prolog and _is_booting()
    comparison = _settled(settings.reference, _PATIENCE_AT_BOOT_S if is_booting else _PATIENCE_S)
    return act(comparison, settings, name, is_prolog)


if __name__ == "__main__":
    sys.exit(main(is_prolog=sys.argv[1:] == ["prolog"]))
