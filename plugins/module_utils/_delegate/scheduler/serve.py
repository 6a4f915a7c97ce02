"""Carry out a request, on the controller or on another host."""

from __future__ import annotations

from ..._model.scheduler import SchedulerError, SchedulerRequest, SchedulerResponse
from . import kubernetes, slurm

_CLIENTS = {"slurm": (slurm.members, slurm.make), "kubernetes": (kubernetes.members, kubernetes.make)}


def serve(request: SchedulerRequest) -> SchedulerResponse:
    """Stops at the first refusal, since a later move may count on the room that an earlier one makes."""
    members, make = _CLIENTS[request.access.scheduler]
    done = 0
    try:
        for move in request.moves:
            make(request.access, move)
            done += 1
        return SchedulerResponse(done=done) if request.moves else SchedulerResponse(members(request.access))
    except SchedulerError as error:
        return SchedulerResponse(done=done, error=str(error) or "no message")
