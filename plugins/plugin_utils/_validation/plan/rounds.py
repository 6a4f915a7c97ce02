"""The rounds of a validation, in order. Each is one task for the nodes, and is left out if it has no orders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..._cluster.topology import Fabric
from ..._rounds import Request, apply_response
from ..diagnose.diagnosis import Diagnosis
from . import allreduce, bandwidth, isolation, paths, restart
from .guards import guarded

Orders = dict[str, Request]


def _listen(_diagnosis: Diagnosis, fabric: Fabric, token: str) -> Orders:
    return {name: paths.listen_order(fabric, node, token) for name, node in fabric.nodes.items()}


def _collect_paths(_diagnosis: Diagnosis, fabric: Fabric, _token: str) -> Orders:
    started = (node for node in fabric.nodes.values() if node.record.probing)
    return {node.name: paths.collect_order(node, len(node.record.paths)) for node in started}


def _read_firewalls(_diagnosis: Diagnosis, fabric: Fabric, _token: str) -> Orders:
    """A node that saw a failure itself has sent its rules with its results."""
    ends = set()
    for node in fabric.nodes.values():
        for trouble in node.record.path_results.troubles if node.record.path_results else ():
            ends |= {node.name, trouble.peer} if trouble.neighbour_resolved is not None else set()
    return {
        name: Request("read_firewall")
        for name, node in fabric.nodes.items()
        if name in ends and not node.record.firewall
    }


class Round(NamedTuple):
    title: str
    orders: Callable[[Diagnosis, Fabric, str], Orders]


ROUNDS = {
    "listen": Round("Open listeners", _listen),
    "start_paths": Round("Start probing the rails", paths.start_orders),
    "collect_paths": Round("Collect the probes", _collect_paths),
    "start_retest": Round("Start probing the doubtful nodes against proven ones", paths.retest_orders),
    "collect_retest": Round("Collect those probes", _collect_paths),
    "read_firewall": Round("Read the firewall where a path failed", _read_firewalls),
    "start_bandwidth": Round("Start measuring bandwidth", bandwidth.start_orders),
    "collect_bandwidth": Round("Collect the bandwidths", bandwidth.collect_orders),
}
for _name, _what, _choose in (
    ("remeasure", "the slow nodes again", bandwidth.second_tests),
    ("partners_1", "the nodes still in doubt with other partners", bandwidth.further_tests),
    ("partners_2", "the last nodes in doubt against good ones", bandwidth.further_tests),
    ("alone", "a distant pair while the others are quiet", bandwidth.lone_tests),
):
    ROUNDS[f"start_{_name}"] = Round(f"Start measuring {_what}", partial(bandwidth.retest_orders, _choose))
    ROUNDS[f"collect_{_name}"] = Round("Collect those bandwidths", bandwidth.collect_orders)
ROUNDS["start_allreduce"] = Round("Start the all-reduce", allreduce.start_orders)
for _number in range(1, restart.MOST_TIMES + 1):
    ROUNDS[f"call_off_{_number}"] = Round("Call it off, since a node became busy", restart.call_off_orders)
    ROUNDS[f"start_again_{_number}"] = Round("Start it again without that node", restart.restart_orders)
ROUNDS["collect_allreduce"] = Round("Collect the all-reduce", allreduce.collect_orders)
for _number in range(1, isolation.MOST_ROUNDS + 1):
    ROUNDS[f"start_pairs_{_number}"] = Round(
        f"Start all-reduces in pairs to find the node, round {_number}",
        partial(allreduce.later_orders, isolation.pairs),
    )
    ROUNDS[f"collect_pairs_{_number}"] = Round("Collect those all-reduces", allreduce.collect_orders)
ROUNDS["start_repeat"] = Round("Start the slow all-reduce again", partial(allreduce.later_orders, isolation.repeat))
ROUNDS["collect_repeat"] = Round("Collect that all-reduce", allreduce.collect_orders)


def orders_for(name: str, diagnosis: Diagnosis, token: str) -> Orders:
    plans = (ROUNDS[name].orders(diagnosis, fabric, token) for fabric in diagnosis.fabrics)
    return {host: order for plan in plans for host, order in plan.items()}


def next_round(diagnosis: Diagnosis, after: str | None, token: str) -> tuple[str, Orders] | None:
    names = list(ROUNDS)
    for name in names[names.index(after) + 1 if after else 0 :]:
        if orders := guarded(orders_for(name, diagnosis, token), diagnosis, token):
            return name, orders
    return None


def round_ahead(diagnosis: Diagnosis, name: str, orders: Orders, token: str) -> tuple[str, Orders] | None:
    """What will collect the round `name`, provided that no node drops out or becomes busy while it starts."""
    before = diagnosis.observations
    if not name.startswith("start_") or any(record.became_busy for record in before.records.values()):
        return None
    records = before.records | {
        host: apply_response(before.records[host], order, None) for host, order in orders.items()
    }
    started = Diagnosis(
        replace(before, records=records), [fabric.with_records(records) for fabric in diagnosis.fabrics]
    )
    return next_round(started, name, token)
