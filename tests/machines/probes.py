"""Run the real planner and rules on a machine's snapshots. The probes' answers are synthetic."""

from dataclasses import replace

from ansible_collections.railyard.fabric.plugins.module_utils._common.codec import decode
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import RankResult
from ansible_collections.railyard.fabric.plugins.module_utils._probe.nccl_log import NcclLog
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.link_rates import wire_gbps

from tests.support import synthetic


def _at_its_speed(machine, record, flow, result):
    port = next(port for port in record.snapshot.job.rdma.ports if port.device == flow.verbs[0].device)
    gbps = machine.host_memory_gbps or 0.95 * wire_gbps(port)
    rates = {key: gbps for key in result if key.endswith("gbps") and result[key]}
    return result | rates | ({"memory": "host"} if machine.host_memory_gbps else {})


def _log(machine, own_rails):
    """Yield synthetic lines of a rank's NCCL log."""
    network = machine.network or "IB"
    if machine.transport == "efa":
        yield "NET/OFI Selected provider is efa, fabric is efa-direct (found 32 nics)"
    else:
        yield f"NET/{network} : Using " + " ".join(f"[{at}]{name}:1/IB" for at, name in enumerate(machine.rails))
    yield f"Using network {network}"
    for at in own_rails:
        over_rail = f"[send] via NET/{network}/{at}{'/GDRDMA' * machine.gpudirect}"
        yield f"Channel 00/0 : 0[0] -> 8[0] {over_rail if machine.network else 'via P2P/MNNVL'}"


def _over_its_rails(machine, record, reply):
    rank, gpus = decode(RankResult, reply), record.snapshot.job.software.gpus_visible
    if rank.backend != "nccl":
        return reply
    log = NcclLog()
    for line in _log(machine, range(rank.rank % gpus, len(machine.rails), gpus)):
        log.read(f"{record.name}:1:1 [0] NCCL INFO {line}")
    return synthetic.as_reply(replace(rank, network=log.network, links=log.links()))


def probed(machine, records, rails=None):
    """`rails` has each node's devices, where they are not the machine's."""
    after, results = None, {}
    while planned := synthetic.next_round(records, after):
        after, requests = planned
        records = synthetic.answered(records, requests, results, {}, {}, {"": [machine.busbw_gbytes_s]})
        for name, request in requests.items():
            if request.operation.name == "start_flows":
                pairs = zip(request.arguments["flows"], results[name], strict=True)
                results[name] = [_at_its_speed(machine, records[name], *pair) for pair in pairs]
            elif request.operation.name == "start_paths" and machine.source_routed:
                results[name]["source_routed"] = sorted({path.rail for path in request.arguments["paths"]})
            elif request.operation.name == "start_allreduce":
                own = replace(machine, rails=rails[name]) if rails else machine
                results[name] = [_over_its_rails(own, records[name], reply) for reply in results[name]]
    return synthetic.stopped(records)
