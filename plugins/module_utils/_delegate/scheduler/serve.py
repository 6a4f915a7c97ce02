"""Execute a scheduler request, on the controller or on another host."""

from __future__ import annotations

from ..._model.scheduler import SchedulerError, SchedulerRequest, SchedulerResponse
from . import kubernetes, slurm

_CLIENTS = {"slurm": (slurm.list_nodes, slurm.set_state), "kubernetes": (kubernetes.list_nodes, kubernetes.set_state)}


def serve(request: SchedulerRequest) -> SchedulerResponse:
    """Make the request's changes, or list the nodes if it has none.

    It stops at the first error, since a later change may need the room that an earlier one makes.
    """
    list_nodes, set_state = _CLIENTS[request.access.scheduler]
    done = 0
    try:
        for change in request.moves:
            set_state(request.access, change)
            done += 1
        return SchedulerResponse(done=done) if request.moves else SchedulerResponse(list_nodes(request.access))
    except SchedulerError as error:
        return SchedulerResponse(done=done, error=str(error) or "no message")
