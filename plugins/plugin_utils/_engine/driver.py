"""Run a validation, a preflight or an inspection, one round at a time.

The caller observes every node, and then calls `plan_next_round` once and `execute_round` for each node, until there is
no round left. The steps share nothing but the store, so each may run in another process.
"""

from __future__ import annotations

import time
from typing import Literal

from ...module_utils._model.launch import JobFacts
from ...module_utils._probe.job import JobProbe
from .._cluster.observations import Observations
from .._launch.cluster_view import ClusterView
from .._launch.process import CONTROLLER, Process
from .._launch.rounds import JobCheck, job_rounds
from .._rounds import STOP_REQUEST, Request, Round
from .._validation.run import validation_rounds
from .client import RECORD, SLOWEST_START_S, NodeClient
from .store import Key, Store

Workflow = Literal["validate", "preflight", "inspect"]

REQUEST = Key[Request | None]("request")
LAUNCH = Key[list[Process]]("launch")
"""The commands that a preflight checks."""
CONTROLLER_FACTS = Key[JobFacts]("controller_facts")


def job_check(store: Store, observations: Observations) -> JobCheck:
    return JobCheck(ClusterView(observations, store.get(CONTROLLER_FACTS)), store.get(LAUNCH), store.token())


def _execute_on_controller(store: Store, request: Request) -> None:
    """Take the controller's own part in a round, for a DeepSpeed job that is started there."""
    facts = getattr(JobProbe({}), request.operation.name)(**request.arguments)
    store.put(CONTROLLER_FACTS, "", (store.get(CONTROLLER_FACTS) or JobFacts()).updated(facts))


def plan_next_round(workflow: Workflow, store: Store, observations: Observations, after: str | None) -> Round | None:
    """Store each node's request for the first round after `after` that has any, and return that round.

    When none is left, the requests stop the probes.
    """
    records = observations.records
    store.put(SLOWEST_START_S, "", max(record.observe_s for record in records.values()))
    if workflow == "validate":
        rounds = validation_rounds(observations, store.token())
    else:
        rounds = job_rounds(job_check(store, observations))
    first = [item.name for item in rounds].index(after) + 1 if after else 0
    for item in rounds[first:]:
        requests = item.plan()
        if CONTROLLER not in records and (own := requests.pop(CONTROLLER, None)):
            _execute_on_controller(store, own)
            if not requests:
                return plan_next_round(workflow, store, observations, item.name)
        if requests:
            store.put_many(REQUEST, {host: requests.get(host) for host in records})
            return item
    store.put_many(REQUEST, dict.fromkeys(records, STOP_REQUEST))
    return None


def execute_round(client: NodeClient, host: str) -> None:
    """Send the node its request for the round that was planned last."""
    if record := client.store.get(RECORD, host):
        request = client.store.get(REQUEST, host)
        if request and (wait_s := request.not_before - time.time()) > 0:
            time.sleep(wait_s)
        client.execute(record, request)
