"""A preflight on synthetic nodes: the real rounds and rules, with made-up answers."""

from dataclasses import replace
from inspect import signature

from ansible_collections.railyard.fabric.plugins.module_utils._model import launch as model
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Lookup
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import Failure
from ansible_collections.railyard.fabric.plugins.module_utils._observe.deepspeed import observe_launching
from ansible_collections.railyard.fabric.plugins.module_utils._probe.job import LaunchSteps
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.cluster_view import ClusterView
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.reading.given import read_launch
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.report import build_report
from ansible_collections.railyard.fabric.plugins.plugin_utils._launch.rounds import JobCheck, next_round
from ansible_collections.railyard.fabric.plugins.plugin_utils._rounds import joined


def _answer(addresses, fails, host, step, arguments):
    signature(getattr(LaunchSteps(), step)).bind(**arguments)
    if step == "read_launching":
        return model.JobFacts(launching=replace(observe_launching(**arguments), pdsh_error=None))
    if step == "reach":
        reached = {
            name: model.SshResult(None, name, addresses[name])
            if name in addresses
            else model.SshResult("No route to host")
            for name in arguments["hosts"]
        }
        return model.JobFacts(reached=reached)
    if step == "open":
        known = {**addresses, "localhost": "127.0.0.1"}
        names, ports = arguments["names"], dict.fromkeys(arguments["addresses"], 40000)
        lookups = {name: Lookup((known[name],), None) if name in known else Lookup((), "unknown") for name in names}
        return model.JobFacts(opened=model.OpenedPorts(lookups, ports, {}, 29501, None))
    if step == "start_dials":
        dialled = (
            model.ConnectResult(dial, Failure("timeout", "synthetic") if fails(host, dial) else None, "ens0")
            for dial in arguments["dials"]
        )
        return model.JobFacts(dialled=tuple(dialled))
    return model.JobFacts()


def preflight(records, launch, fails=lambda _host, _dial: False):
    """DeepSpeed's files are real ones, on this machine."""
    processes = read_launch(dict.fromkeys(records, launch), {})
    addresses = {name: record.snapshot.job.names.lookup.addresses[0] for name, record in records.items()}
    answers, after = {}, None
    while True:
        answered = {name: replace(record, answers=answers.get(name)) for name, record in records.items()}
        inquiry = JobCheck(ClusterView(Observations(answered), answers.get("controller")), processes)
        if not (planned := next_round(inquiry, after)):
            return build_report(inquiry)
        after, orders = planned
        for host, order in orders.items():
            answers[host] = joined(answers.get(host), _answer(addresses, fails, host, **order.arguments))


def commands(report):
    """The corrected commands by node."""
    by_node = {}
    for step in report["findings"][0]["fix"]:
        if step.get("launch"):
            by_node.setdefault(step["run_on"], []).append(step["command"])
    return by_node
