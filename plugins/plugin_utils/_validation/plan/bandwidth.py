"""Plan the bandwidth tests. A pair is in inventory order, and its first node runs the test."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ....module_utils._common.codec import decode
from ....module_utils._model.traffic import COLLECT_FLOWS, START_FLOWS, FlowRequest, FlowResult
from ..._cluster.observations import NodeRecord
from ..._cluster.topology import Fabric, Node
from ..._common.text import unique
from ..._config.rails import Rail
from ..._rounds import Request, Requests
from ..analysis.bandwidth import BandwidthStats
from ..analysis.latency import LatencyStats
from ..analysis.pair_stats import Pair, PairStats
from ..check import CheckRound, FabricRun
from .paths import LISTEN_ROUND, path_between

# On a busy CPU, one TCP or soft-RoCE test may be several times slower than the next.
_RETESTS_IN_SOFTWARE = 3


def first_round_pairs(names: Sequence[str]) -> list[Pair]:
    """Pair opposite halves of the inventory, so that most pairs cross the spine. An odd count leaves a triangle."""
    half = len(names) // 2
    pairs = list(zip(names[:half], names[half:], strict=False))
    return [*pairs, *((name, names[-1]) for name in pairs[-1])] if pairs and len(names) % 2 else pairs


def _retest_pairs(stats: PairStats, eligible: list[str]) -> list[Pair]:
    """Return every slow pair, and pair each node that has been fast with no peer with one that has."""
    position = {name: index for index, name in enumerate(eligible)}
    pairs = [pair for pair in stats.slow if position.keys() >= set(pair)]
    suspects = dict.fromkeys(name for pair in pairs for name in pair if name not in stats.proven)
    partners = itertools.cycle(name for name in eligible if name in stats.proven)
    fresh = (sorted(two, key=position.__getitem__) for two in zip(suspects, partners, strict=False))
    return [*pairs, *((first, second) for first, second in fresh)]


def _neighbours(eligible: list[str]) -> list[Pair]:
    pairs = list(zip(eligible[::2], eligible[1::2], strict=False))
    return [*pairs, (eligible[-2], eligible[-1])] if len(eligible) % 2 else pairs


def _with_repeats(fabric: Fabric, pairs: list[Pair]) -> list[Pair]:
    return pairs * (1 if fabric.hardware_rdma else _RETESTS_IN_SOFTWARE)


def second_tests(fabric: Fabric, rail: Rail, eligible: list[str]) -> list[Pair]:
    """Return the pairs for the first retest."""
    rates = BandwidthStats.of(fabric, rail)
    if 2 * len(rates.slow) > len(rates.tests) and len(eligible) > 3:
        # All pairs at once may be more than the spine carries, while neighbours in the inventory share a switch.
        return _neighbours(eligible)
    latencies = LatencyStats.of(fabric, rail)
    pairs = unique([*_retest_pairs(rates, eligible), *_retest_pairs(latencies, eligible)])
    slow = {*rates.slow, *latencies.slow}
    repeated = _with_repeats(fabric, [pair for pair in pairs if pair in slow])
    return [*repeated, *(pair for pair in pairs if pair not in slow)]


def _with_healthy_partners(stats: PairStats, eligible: list[str]) -> Iterator[Pair]:
    """Pair each slow node that has had no retest against a healthy one with the nearest, which may share its switch."""
    only_at_first = {pair for pair in first_round_pairs(eligible) if len(stats.tests.get(pair, ())) == 1}
    retested = (pair for pair in stats.slow if pair not in only_at_first and stats.proven.intersection(pair))
    suspects = stats.slow_with.keys() - stats.proven - {name for pair in retested for name in pair}
    healthy = [index for index, name in enumerate(eligible) if name in stats.proven]
    for index, name in enumerate(eligible) if healthy else ():
        if name in suspects:
            after = bisect.bisect(healthy, index)
            other = min((abs(at - index), at) for at in healthy[max(after - 1, 0) : after + 1])[1]
            yield eligible[min(index, other)], eligible[max(index, other)]


def further_tests(fabric: Fabric, rail: Rail, eligible: list[str]) -> list[Pair]:
    """Return new pairs for the nodes that are still suspect."""
    rates = BandwidthStats.of(fabric, rail)
    if rates.slow and not rates.proven and len(eligible) > 3:
        # Every pair so far may have had one bad node.
        return [pair for pair in (*_neighbours(eligible[1:-1]), (eligible[0], eligible[-1])) if pair not in rates.tests]
    latencies = LatencyStats.of(fabric, rail)
    return list(unique([*_with_healthy_partners(rates, eligible), *_with_healthy_partners(latencies, eligible)]))


def lone_tests(fabric: Fabric, rail: Rail, eligible: list[str]) -> list[Pair]:
    """Return the pairs to test while the others are idle.

    A spine that is only oversubscribed is fast for one pair. Traffic that stalled is always tried again.
    """
    rates, present = BandwidthStats.of(fabric, rail), set(eligible)
    crowded = sorted((pair for pair in rates.crowded if present.issuperset(pair)), key=rates.best.__getitem__)
    return _with_repeats(fabric, [pair for pair in crowded if not rates.best[pair]] or crowded[:1])


def _flow(fabric: Fabric, rail: Rail, node: Node, peer: Node) -> FlowRequest:
    carrier = {"verbs" if fabric.rdma else "tcp"}
    path = path_between(rail.name, node, peer, carrier, bind_source=True, outside=fabric.measures_from_host)
    seconds = node.settings.timeouts.bandwidth_s
    if path.verbs:
        here, there = (
            end.nccl.gpudirect_methods(end.host.gpus) if fabric.hardware_rdma else () for end in (node, peer)
        )
        gpudirect = (here, there) if here and there else ((), ())
        return FlowRequest(
            peer.name, rail.name, path.out_of_band, None, path.verbs, seconds, path.from_outside, gpudirect
        )
    endpoints = ((path.address, path.tcp_port),) if path.address and path.tcp_port else ()
    return FlowRequest(peer.name, rail.name, endpoints, path.source, None, seconds)


def _save_start(record: NodeRecord, request: Request, _reply: Any) -> NodeRecord:
    return replace(record, measuring_s=request.arguments["wait_s"])


def _save_results(record: NodeRecord, _request: Request, reply: Any) -> NodeRecord:
    results = (*record.flow_results, *(decode(FlowResult, flow) for flow in reply))
    return replace(record, flow_results=results, measuring_s=0)


def _start(run: FabricRun, retest: Callable[[Fabric, Rail, list[str]], list[Pair]] | None = None) -> Requests:
    """Plan the first measurement, or a later one for the pairs that `retest` chooses."""
    fabric = run.fabric
    flows: dict[str, list[FlowRequest]] = defaultdict(list)
    busy_s: Counter[str] = Counter()
    for rail in fabric.rails:
        if retest and not (BandwidthStats.of(fabric, rail).slow or LatencyStats.of(fabric, rail).slow):
            continue
        eligible = [node.name for node in run.eligible("bandwidth", rail.name)]
        retests: Counter[Pair] = Counter()
        for name, peer in retest(fabric, rail, eligible) if retest else first_round_pairs(eligible):
            retests[name, peer] += bool(retest)
            flow = _flow(fabric, rail, fabric.nodes[name], fabric.nodes[peer])
            flows[name].append(replace(flow, retest=retests[name, peer]))
            busy_s.update(dict.fromkeys((name, peer), round(2 * flow.deadline_s)))
    # A node may wait for a peer that waits for another. Nodes that only answer get a request too, to renew their lease.
    wait_s = 2 * max(busy_s.values(), default=0)
    requests = {}
    for name in busy_s:
        timeout_s = fabric.nodes[name].settings.timeouts.path_s
        arguments = {"token": run.token, "wait_s": wait_s, "flows": flows[name], "timeout_s": timeout_s}
        requests[name] = Request(START_FLOWS, arguments, wait_s + 30, _save_start)
    return requests


def _collect(run: FabricRun) -> Requests:
    waits = {name: node.record.measuring_s for name, node in run.fabric.nodes.items() if node.record.measuring_s}
    return {
        name: Request(COLLECT_FLOWS, {"wait_s": wait_s}, wait_s + 30, _save_results) for name, wait_s in waits.items()
    }


def _rounds() -> Iterator[CheckRound]:
    yield LISTEN_ROUND
    for name, what, retest in (
        ("bandwidth", "bandwidth", None),
        ("remeasure", "the slow nodes again", second_tests),
        ("partners_1", "suspect nodes with other partners", further_tests),
        ("partners_2", "the last suspect nodes against healthy ones", further_tests),
        ("alone", "a distant pair while the others are idle", lone_tests),
    ):
        yield CheckRound(f"start_{name}", f"Start measuring {what}", partial(_start, retest=retest))
        yield CheckRound(f"collect_{name}", "Collect the bandwidth results", _collect)


ROUNDS = tuple(_rounds())
