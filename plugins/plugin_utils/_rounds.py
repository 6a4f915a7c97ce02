"""What the planner can ask of a node, and where each answer goes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..module_utils._common.codec import decode
from ..module_utils._model.launch import JobFacts
from ..module_utils._model.snapshot import Counters, Firewall, Snapshot
from ..module_utils._model.traffic import FlowResult, Listening, PathResults, RankResult
from ._cluster.observations import AllreduceRound, NodeRecord


@dataclass(frozen=True)
class Request:
    operation: str
    arguments: dict[str, Any] = field(default_factory=dict)
    timeout_s: float = 120
    guard: dict[str, Any] | None = None


STOP = Request("stop")


def _file_paths(record: NodeRecord, order: Request, reply: Any) -> NodeRecord:
    if order.operation == "start_paths":
        paths, calls = (*record.paths, *order.arguments["paths"]), (*record.calls, *order.arguments["calls"])
        return replace(record, paths=paths, calls=calls, probing=True)
    results = decode(PathResults, reply)
    if first := record.path_results:
        results = replace(first, troubles=first.troubles + results.troubles)
    # The ways to a peer's listener are much of a large record, and say nothing of a path that passed.
    failed = {(trouble.peer, trouble.rail) for trouble in results.troubles}
    paths = tuple(path if (path.peer, path.rail) in failed else replace(path, out_of_band=()) for path in record.paths)
    return replace(record, paths=paths, path_results=results, probing=False)


def _file_allreduce(record: NodeRecord, order: Request, reply: Any) -> NodeRecord:
    if order.operation == "start_allreduce":
        groups = tuple(order.arguments["groups"])
        if record.ranks is None:
            return replace(record, groups=groups)
        return replace(record, isolation_rounds=(*record.isolation_rounds, AllreduceRound(groups)))
    ranks = tuple(decode(RankResult, rank) for rank in reply)
    if not record.isolation_rounds:
        return replace(record, ranks=ranks)
    return replace(
        record, isolation_rounds=(*record.isolation_rounds[:-1], replace(record.isolation_rounds[-1], ranks=ranks))
    )


def joined(known: JobFacts | None, new: JobFacts) -> JobFacts:
    return replace(known or new, **{name: value for name, value in vars(new).items() if value is not None})


def apply_response(record: NodeRecord, order: Request, reply: Any) -> NodeRecord:
    """Raises ValueError if the reply is not what the operation returns."""
    if isinstance(reply, dict) and "busy" in reply:
        record, reply = replace(record, became_busy=tuple(reply["busy"]), busy_at=order.operation), reply["reply"]
    match order.operation:
        case "observe":
            return replace(record, snapshot=decode(Snapshot, reply))
        case "listen":
            return replace(record, listening=decode(Listening, reply))
        case "start_paths" | "collect_paths":
            return _file_paths(record, order, reply)
        case "read_firewall":
            return replace(record, firewall=decode(Firewall, reply))
        case "start_flows":
            return replace(record, measuring_s=order.arguments["wait_s"])
        case "collect_flows":
            flows = (*record.flow_results, *(decode(FlowResult, flow) for flow in reply))
            return replace(record, flow_results=flows, measuring_s=0)
        case "start_allreduce" | "collect_allreduce":
            return _file_allreduce(record, order, reply)
        case "launch":
            return replace(record, answers=joined(record.answers, decode(JobFacts, reply)))
        case "stop":
            return replace(record, counters=decode(Counters, reply))
    return record
