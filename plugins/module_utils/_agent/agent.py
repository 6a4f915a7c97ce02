"""The probe program's main loop, in the job's context. It ends when its input does."""

from __future__ import annotations

import functools
import json
import os
import queue
import sys
import threading
import traceback
from typing import Any

from .._common.batch import Batch
from .._common.channel import send_to_parent
from .._common.codec import decode, encode
from .._model.snapshot import JobView
from .._model.traffic import (
    AdvertisedAddress,
    FlowRequest,
    FlowResult,
    GroupRequest,
    Listening,
    PathRequest,
    PathResults,
    RankResult,
)
from .._observe.job import observe_job
from .._probe.allreduce import Ranks
from .._probe.bandwidth import measure
from .._probe.listeners import Listeners
from .._probe.paths import PathRun


class _Agent:
    """Each public method is an operation that the controller can order."""

    _paths: PathRun
    _ranks: Ranks

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def observe(self, pythons: list[str] | None) -> JobView:
        return observe_job(pythons)

    def listen(self, node: str, token: str, tcp: list[str], rdma_cm: list[str], backends: list[str]) -> Listening:
        listeners = Listeners(node, token, tcp, rdma_cm)
        self._ranks = Ranks(self._sources, token)
        store_ports = {backend: self._ranks.hold_store_port() for backend in backends}
        return Listening(listeners.tcp_ports, listeners.rdma_cm_ports, listeners.errors, store_ports)

    def start_paths(self, token: str, paths: list[Any], calls: list[Any], names: list[str], timeout_s: float) -> None:
        orders = [decode(PathRequest, path) for path in paths]
        self._paths = PathRun(orders, [decode(AdvertisedAddress, call) for call in calls], names, token, timeout_s)

    def collect_paths(self, wait_s: float) -> PathResults:
        return self._paths.results(wait_s)

    def start_flows(self, token: str, flows: list[Any], timeout_s: float, wait_s: float) -> None:
        self._flows = [decode(FlowRequest, flow) for flow in flows]
        self._measuring = Batch(lambda flow: measure(flow, token, timeout_s, wait_s), self._flows, threads=1)

    def collect_flows(self, wait_s: float) -> list[FlowResult]:
        results = self._measuring.results(wait_s)
        return [results.get(flow, FlowResult(flow.peer, flow.rail, 0, 0, "it did not end")) for flow in self._flows]

    @functools.cached_property
    def _launch_steps(self) -> Any:
        # A validation has no use for these, and need not wait for them to compile.
        from .._probe.job import LaunchSteps

        return LaunchSteps()

    def launch(self, step: str, arguments: dict[str, Any]) -> Any:
        return getattr(self._launch_steps, step)(**arguments)

    def start_allreduce(self, groups: list[Any]) -> None:
        self._ranks.start([decode(GroupRequest, group) for group in groups])

    def collect_allreduce(self) -> list[RankResult]:
        return self._ranks.results()


def _read_requests(requests: queue.Queue[Any]) -> None:
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os._exit(0)


def main(_arguments: None, sources: dict[str, str]) -> None:
    agent = _Agent(sources)
    requests: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    try:
        while True:
            request = requests.get()
            send_to_parent(getattr(agent, request["operation"])(**request["arguments"]), default=encode)
    except Exception:
        traceback.print_exc()
        os._exit(1)
