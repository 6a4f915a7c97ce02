"""Ranks, masters and deadlines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...module_utils._model.traffic import GroupOrder
from .._cluster.addresses import working_addresses
from .._cluster.layout import Fabric, Node
from .._diagnose.diagnosis import Diagnosis
from .eligibility import allreduce_excuse
from .orders import Order

BACKENDS = ("gloo", "nccl")


def _master_address(master: Node, alone: bool) -> str:
    on_rails = [place.address for place in master.rails.values()]
    choices = (*on_rails, *master.nccl.bootstrap(master.job), *working_addresses(master.job.network))
    return "127.0.0.1" if alone else next((address.ip for address in choices if address), "127.0.0.1")


def _group(diagnosis: Diagnosis, fabric: Fabric, backend: str) -> Iterator[tuple[str, GroupOrder]]:
    excuses = {node: allreduce_excuse(diagnosis, node, backend) for node in fabric.nodes.values()}
    able = [node for node, excuse in excuses.items() if not excuse]
    concerned = [node for node, excuse in excuses.items() if not excuse or excuse.status != "not_applicable"]
    lost = any(diagnosis.observations.records[name].settings.fabric == fabric.name for name in diagnosis.lost)
    # A node left over from many would prove nothing about the fabric by reducing with itself.
    if len(able) < min(2, len(concerned) + lost) or not able or not (listening := able[0].record.listening):
        return
    sizes = [node.job.software.gpus_visible if backend == "nccl" else 1 for node in able]
    # Ansible starts the nodes a few at a time, and the first must wait for the last.
    records = diagnosis.observations.records.values()
    stagger_s = 2 * sum(record.observe_s for record in records) / diagnosis.observations.invocation.forks
    join_timeout_s = round(max(node.settings.timeouts.startup_s for node in able) + stagger_s)
    master_address, world_size, first_rank = _master_address(able[0], len(able) == 1), sum(sizes), 0
    for node, size in zip(able, sizes, strict=True):
        yield (
            node.name,
            GroupOrder(
                backend=backend,
                python=node.job.software.torch.python if node.job.software.torch else "",
                master_address=master_address,
                master_port=listening.store_ports[backend],
                first_rank=first_rank,
                local_ranks=size,
                world_size=world_size,
                join_timeout_s=join_timeout_s,
                timeout_s=node.settings.timeouts.allreduce_s,
            ),
        )
        first_rank += size


def collect_order(groups: Sequence[GroupOrder]) -> Order:
    return Order("collect_allreduce", timeout_s=max(group.deadline_s for group in groups) + 30)


def start_orders(diagnosis: Diagnosis, fabric: Fabric) -> dict[str, Order]:
    groups = defaultdict(list)
    for backend in BACKENDS:
        for name, group in _group(diagnosis, fabric, backend):
            groups[name].append(group)
    return {
        name: Order("start_allreduce", {"groups": own}, collect_order(own).timeout_s) for name, own in groups.items()
    }
