"""Bus bandwidth, and fault isolation, on synthetic clusters."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest
from ansible_collections.railyard.fabric.plugins.module_utils._model.snapshot import Libnccl
from ansible_collections.railyard.fabric.plugins.module_utils._model.traffic import NcclLink
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.analysis.busbw import BYTES_PER_RANK
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.analysis.groups import Size
from ansible_collections.railyard.fabric.plugins.plugin_utils._validation.plan.allreduce import sweep

from tests.support.runs import blamed
from tests.support.synthetic import change, cluster, node, probed, report_of

CODES = {12: "allreduce-slow", "timeout": "allreduce-failed", "wrong": "allreduce-wrong-result"}


def isolated(size, bad, result):
    records = probed(cluster(size, gpus=1), reducing={f"gpu{number}": [result] for number in bad})
    return records, blamed(report_of(records))


@pytest.mark.parametrize(("ranks", "busbw"), [(1, 0), (2, 100), (16, 187.5)])
def test_bus_bandwidth(ranks, busbw):
    assert Size.of(10**9, 10_000, ranks) == (10**9, 10_000, 100, busbw)


def test_a_healthy_cluster_has_no_further_round():
    records, found = isolated(5, (), None)
    assert (found, {record.isolation_rounds for record in records.values()}) == ({}, {()})


@pytest.mark.parametrize("result", CODES)
@pytest.mark.parametrize(("size", "bad"), [(size, bad) for size in (3, 4, 5) for bad in range(1, size + 1)])
def test_one_bad_node_is_named_alone(size, bad, result):
    assert isolated(size, [bad], result)[1] == {CODES[result]: f"gpu{bad}"}


@pytest.mark.parametrize("result", [12, "timeout"])
@pytest.mark.parametrize("bad", [*itertools.combinations((1, 2, 4, 7), 2), (1, 2, 3)])
def test_several_bad_nodes_among_seven(bad, result):
    assert isolated(7, bad, result)[1] == {CODES[result]: " ".join(f"gpu{number}" for number in bad)}


def test_a_hang_names_a_rank_of_the_node_that_the_pairs_found():
    (finding,) = report_of(isolated(4, [3], "timeout")[0])["findings"]
    assert finding["summary"].endswith("at rank 2 on gpu3.")


@pytest.mark.parametrize(("bad", "found"), [([2], {"allreduce-failed": "gpu2"}), ([1, 2, 3, 4], {})])
def test_a_launcher_that_starts_nowhere_blames_nobody(bad, found):
    def in_launch(ranks):
        return tuple(rank if rank.outcome == "passed" else replace(rank, phase="launch") for rank in ranks)

    records = change(isolated(4, bad, "failed")[0], "*.ranks", in_launch)
    report = report_of(change(records, "*.isolation_rounds.*.ranks", in_launch))
    assert (blamed(report), report["verdict"]) == (found, "fail" if found else "incomplete")
    assert found or "gpu3 and gpu4: nccl: all_reduce_perf did not start" in report["checks"][-1]["reason"]


def test_two_rounds_suffice_and_no_node_is_in_two_pairs_at_once():
    records, found = isolated(24, (5, 20), 12)
    assert found == {"allreduce-slow": "gpu5 gpu20"}
    rounds = list(zip(*(record.isolation_rounds for record in records.values()), strict=True))
    assert [Counter(len(trial.groups) for trial in trials) for trials in rounds] == [{1: 24}, {1: 8, 0: 16}]


def test_a_fault_on_every_node_ends_the_isolation_early():
    records, found = isolated(8, range(1, 9), "timeout")
    assert found == {"allreduce-failed": " ".join(records)}
    assert len(records["gpu1"].isolation_rounds) == 2


@pytest.mark.parametrize("result", ["wrong", "timeout"])
@pytest.mark.parametrize(("who", "hosts"), [("gpu1 gpu2 gpu3 gpu4", "gpu1 gpu2 gpu3 gpu4"), ("gpu3", "gpu1 gpu3")])
def test_a_later_round_that_goes_wrong_is_an_error(who, hosts, result):
    records = probed(cluster(4, gpus=1), reducing={who: [12, result, 85]})
    assert blamed(report_of(records)) == {CODES[result]: hosts}


def test_nccl_that_is_slower_than_any_bus_is_an_error():
    assert isolated(4, range(1, 5), 0.5)[1] == {"allreduce-slow": "gpu1 gpu2 gpu3 gpu4"}


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 17), ("gloo", 1024), ("nccl", 8192)])
def test_a_sweep_that_is_cut_short_can_still_be_judged(backend, ranks):
    plan = sweep(backend, ranks, 60)
    assert plan["large_bytes"] in plan["sizes"]
    assert plan["large_bytes"] >= BYTES_PER_RANK * ranks


@pytest.mark.parametrize(
    ("links", "status", "words"),
    [((), "not_run", "does not say"), ((NcclLink("P2P", (), False, 4),), "passed", "by NVLink")],
)
def test_a_log_with_no_channel_between_nodes_does_not_prove_rdma(links, status, words):
    records = change(probed(cluster(4)), "*.ranks.*", lambda rank: replace(rank, links=links if rank.network else ()))
    check = report_of(records)["checks"][-1]
    assert (check["status"], words in check["reason"]) == (status, True)


def with_software(*kinds, **variables):
    """Return nodes that have the system's libnccl, and a `gpu`, `torch` and `cuda` in it if their kind says so."""
    records = {}
    for number, kind in enumerate(kinds, 1):
        record, path = node(number, gpus=int("gpu" in kind), **variables), "snapshot.job.software"
        libnccl = Libnccl("/lib/libnccl.so.2", "2.27.5", "eno1", f"198.51.100.{number}", "system", "python3")
        torch = replace(record.snapshot.job.software.torch, cuda="cuda" in kind) if "torch" in kind else None
        records[record.name] = change(change(record, f"{path}.libnccl", libnccl), f"{path}.torch", torch)
    return records


WHOLE = "gpu torch cuda"


@pytest.mark.parametrize(
    ("kinds", "python", "verdict", "reason"),
    [
        (("gpu", "gpu"), "/opt/bin/python", "pass", "nccl: correct values on 2 ranks"),
        ((WHOLE, WHOLE, "gpu"), None, "pass", "gpu3: no torch, so Gloo is not tested"),
        ((WHOLE, WHOLE, "gpu"), "/opt/bin/python", "incomplete", "gpu3: no torch in /opt/bin/python"),
        ((WHOLE, WHOLE, "gpu torch"), "/opt/bin/python", "incomplete", "gpu3: nccl: the torch in /opt/bin/python was"),
        (("gpu", "torch"), None, "incomplete", "gpu1: no torch in"),
    ],
)
def test_when_nccl_alone_proves_a_node(kinds, python, verdict, reason):
    report = report_of(probed(with_software(*kinds, fabric_job_python=python)))
    assert report["verdict"] == verdict
    assert reason in report["checks"][-1]["reason"]


def test_a_saved_run_in_which_nodes_without_torch_took_no_part_is_no_pass():
    records = with_software("gpu", "gpu", "torch", "torch")
    libnccl = "snapshot.job.software.libnccl"
    saved = probed(change(records, f"*.{libnccl}", None))
    for name, record in records.items():
        saved = change(saved, f"{name}.{libnccl}", record.snapshot.job.software.libnccl)
    assert report_of(saved)["verdict"] == "incomplete"


def test_ranks_of_one_node_that_fail_on_different_networks_are_a_finding():
    def fail(rank):
        failed = replace(rank, outcome="failed", error="lost", network="Socket" if rank.rank else "IB", links=())
        return failed if rank.backend == "nccl" else rank

    assert blamed(report_of(change(probed(cluster(1)), "gpu1.ranks.*", fail))) == {"allreduce-failed": "gpu1"}


@pytest.mark.parametrize(
    ("warning", "hosts"),
    [("Cuda failure 'out of memory'", "gpu2"), ("Connection closed by remote peer gpu1", "gpu1 gpu2")],
)
def test_a_rank_that_times_out_is_blamed_by_what_nccl_had_logged(warning, hosts):
    error = "The all-reduce took more than 10 s"

    def time_out(rank):
        failed = replace(
            rank, outcome="failed", error=error, waited_for_peer=True, nccl_warning=warning if rank.rank else None
        )
        return failed if rank.backend == "nccl" else rank

    report = report_of(change(probed(cluster(2, gpus=1)), "*.ranks.*", time_out))
    assert blamed(report) == {"allreduce-failed": hosts}
    if hosts == "gpu2":
        assert f"{error}, and NCCL had logged: {warning}" in report["findings"][0]["evidence"]
