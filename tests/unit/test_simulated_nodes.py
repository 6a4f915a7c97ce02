"""The real command on simulated nodes, and what lets it serve thousands of them."""

import threading
import tracemalloc

import pytest
from ansible_collections.railyard.fabric.plugins.plugin_utils._cli.workers import Workers
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.observations import Observations, Problem
from ansible_collections.railyard.fabric.plugins.plugin_utils._cluster.topology import build_topology
from ansible_collections.railyard.fabric.plugins.plugin_utils._config.settings import (
    Timeouts,
    parse_settings,
    parse_shared_settings,
)
from ansible_collections.railyard.fabric.plugins.plugin_utils._sessions.process import Process, end_all

from bench import simulated
from tests.support.synthetic import change, cluster, large_cluster


def test_the_command_passes_every_check_with_fewer_open_files_than_its_nodes_need():
    run = simulated.validate(large_cluster(24), command=("prlimit", "--nofile=64:", *simulated.COMMAND))
    assert run.status == 0, run.output
    assert {check["status"] for check in run.report["checks"]} == {"passed"}
    assert [node["status"] for node in run.report["nodes"]] == ["fit"] * 24


def test_the_command_blames_only_the_node_at_fault():
    run = simulated.validate(change(large_cluster(8), "gpu3.snapshot.job.rdma.ports.5.state", "DOWN"))
    assert run.status == 1, run.output
    assert [(finding["code"], finding["hosts"]) for finding in run.report["findings"]] == [("port-down", ["gpu3"])]


def test_workers_serve_all_nodes_at_once_and_raise_an_error_only_when_all_have_finished():
    hosts, served = [f"gpu{number}" for number in range(50)], []
    workers, together = Workers(hosts), threading.Barrier(len(hosts), timeout=60)

    def serve(host):
        together.wait()
        served.append(host)
        if len(served) > len(hosts) and host == "gpu7":
            raise ValueError(host)

    workers.run(serve, lambda _waiting: None)
    assert sorted(served) == sorted(hosts)
    with pytest.raises(ValueError, match="gpu7"):
        workers.run(serve, lambda _waiting: None)
    workers.close()
    assert sorted(served) == sorted(hosts * 2)


def test_input_that_nobody_reads_is_not_copied_and_holds_up_no_other_process():
    data, lines, has_ended = b"x" * (4 << 20) + b"\n", [], threading.Event()
    stalled = [Process(["sleep", "60"], lambda _line: None, lambda: None) for _node in range(8)]
    reader = Process(["sh", "-c", "head -n 2 | wc -c"], lines.append, has_ended.set)
    tracemalloc.start()
    try:
        for process in (*stalled, reader, reader):
            process.write(data)
        assert has_ended.wait(60)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()
        end_all([*stalled, reader], wait_s=0)
    assert int(b"".join(lines)) == 2 * len(data)


def test_shared_settings_are_those_that_each_host_would_get():
    variables = {"fabric_topology": {"gpu[1-2]": "leaf1", "gpu3": "leaf2:7"}, "fabric_depth": "full"}
    hosts, timeouts = ["gpu1", "gpu3", "gpu4"], Timeouts(path_s=9)
    shared = parse_shared_settings(variables, hosts, timeouts)
    assert shared == {host: parse_settings({**variables, "inventory_hostname": host}, timeouts) for host in hosts}
    assert [[cable.switch for cable in own.cabling_plan] for own in shared.values()] == [["leaf1"], ["leaf2"], []]


def rails_of(records):
    (fabric,) = build_topology(Observations(records))
    assert all(node.record is records[name] for name, node in fabric.nodes.items())
    return {name: node.rails for name, node in fabric.nodes.items()}


def test_a_later_round_has_the_new_results_on_the_rails_that_were_found_before():
    records = cluster(3)
    assert rails_of(records)["gpu1"] is rails_of(change(records, "gpu1.probing", True))["gpu1"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("gpu2.snapshot.job.rdma.ports.0.state", "DOWN"),
        ("gpu2.settings.rails", lambda rails: rails[:1]),
        ("gpu2.problem", Problem("connection", "lost")),
    ],
)
def test_the_rails_are_found_again_when_a_node_has_changed_or_dropped_out(path, value):
    records = cluster(3)
    assert rails_of(records) != rails_of(change(records, path, value))
